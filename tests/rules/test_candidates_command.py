import json

from tests.rules.support import each_case, invoke, run_intarsia, save_model

MODEL = "g (float[2] x, float[2] z) => (float[2] y) { [neg] n = Neg(x) [sum] y = Add(n, z) }"


def arguments(folder, graph, spec):
    (folder / "spec.json").write_text(json.dumps(spec))
    return "candidates", save_model(graph, folder), "--spec", str(folder / "spec.json")


@each_case("cases")
def test_conformance(case, tmp_path):
    assert json.loads(invoke(*arguments(tmp_path, case["graph"], case["spec"]), "--json").stdout) == case["expect"]


def test_the_listing_gives_the_reason_for_a_refusal(tmp_path):
    spec = {"name": "s", "validate": {"max_inputs": 1}, "rule": {"rule": "by_kind"}}
    assert invoke(*arguments(tmp_path, MODEL, spec)).stdout.splitlines() == [
        "s.Neg: neg",
        "s.Add: sum; REFUSED: it has 2 inputs, and max_inputs is 1",
        "Candidates: 2, of which 1 refused. Nodes held: 1 of 2.",
    ]


def test_the_nearest_miss_goes_to_standard_error(tmp_path):
    spec = {"name": "s", "rule": {"rule": "pattern", "pattern": "Add(Neg(_), const)"}}
    result = invoke(*arguments(tmp_path, MODEL, spec), "--json")
    assert json.loads(result.stdout) == []
    assert "at 'sum': it matched neg, sum, but operand 1 of 'sum' ('z') is not a constant" in result.stderr


def test_a_bad_spec_exits_with_2(tmp_path):
    result = run_intarsia(*arguments(tmp_path, MODEL, {"name": "s", "rule": {"rule": "pattern", "pattern": "Ad(_)"}}))
    assert result.returncode == 2
    assert "spec.json: bad spec: rule.pattern: column 1" in result.stderr
    assert "Traceback" not in result.stderr
