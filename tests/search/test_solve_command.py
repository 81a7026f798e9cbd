import json

from tests.rules.support import CONFORMANCE, each_case, invoke, run_intarsia, save_model
from tests.search.oracle import assert_meets
from tests.support.graphs import model_of, saved

CASES = {case["name"]: case for case in CONFORMANCE["search"]}


def arguments(folder, case):
    problem = {key: case[key] for key in ("launch_penalty", "candidates")}
    (folder / "problem.json").write_text(json.dumps(problem))
    return "solve", save_model(case["graph"], folder), str(folder / "problem.json")


@each_case("search")
def test_conformance(case, tmp_path):
    result = invoke(*arguments(tmp_path, case), "--json", succeeds=bool(case["expect"]["covers"]))
    assert_meets(json.loads(result.stdout), case["expect"])


def test_the_plain_output_says_whether_the_cover_is_proved(tmp_path):
    command = arguments(tmp_path, CASES["convex_pair_forms_cycle"])
    assert invoke(*command).stdout.startswith("Total cost: 8 (proved cheapest)\nCover: p:b, p:d, q:a+c\n")
    assert "a better cover might save" in invoke(*command, "--time-limit", "0").stdout


def test_no_cover_exits_with_1_and_names_the_node(tmp_path):
    result = run_intarsia(*arguments(tmp_path, CASES["no_cover"]), "--json")
    assert result.returncode == 1
    assert json.loads(result.stdout)["uncovered"] == ["r2"]
    assert "r2" in result.stderr
    assert "Traceback" not in result.stderr


def test_transfers_are_priced_by_the_bytes_at_the_given_sizes(tmp_path):
    model = saved(model_of("g (float[n] x) => (float[] y) { s = Shape(x)  [view] y = Reshape(x, s) }"), tmp_path)
    moves = [{"source": a, "target": b, "cost_per_byte": 0.5} for a, b in (("default", "npu"), ("npu", "default"))]
    offer = {"id": "far", "spec": "npu", "nodes": ["view"], "cost": 1, "layout": "npu"}
    (tmp_path / "problem.json").write_text(json.dumps({"candidates": [offer], "conversions": moves}))
    printed = invoke("solve", str(model), str(tmp_path / "problem.json"), "--dim", "n=10", "--folded").stdout
    assert printed.startswith("Total cost: 41 ") and "Convert y from npu to default: 20" in printed
