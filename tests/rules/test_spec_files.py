import json
from pathlib import Path

import pytest

from intarsia.errors import BadInputError
from intarsia.rules import enumerate_candidates, node_names, read_spec
from tests.rules.support import parse_graph

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples" / "specs"
GRAPH = parse_graph("""
g (float[1,1,2,2] x) => (float[1,1,2,2] top) <float[1,1,1,1] k = {1}, float[2,2] w = {1,2,3,4}, float[2] b = {1,2}> {
  [conv] conv = Conv(x, k)
  [act] act = Relu(conv)
  [mm] mm = MatMul(act, w)
  [bias] bias = Add(mm, b)
  [soft] soft = Softmax(bias)
  [top] top = Hardmax(soft)
}""")
CHAIN = ["conv", "act", "mm", "bias", "soft"]


def spans(length):
    return {" ".join(CHAIN[start:stop]) for stop in range(length + 1) for start in range(stop)}


EXPECTED = {
    "native.yaml": {*CHAIN, "conv act", "mm bias"},
    "pattern-table.yaml": {"conv", "conv act", "mm", "mm bias"},
    "merged-by-kind.yaml": {*CHAIN[:4], "conv act", "mm bias"},
    "merged-regions.yaml": spans(4),
    "op-predicates.yaml": spans(5),
    "grow.yaml": {*CHAIN[:4], "conv act", "mm bias", "act mm", "act mm bias"},
    "fallback.json": {*CHAIN, "top"},
}


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.*")), ids=lambda path: path.name)
def test_each_example_finds_what_its_style_of_backend_can_run(path):
    found = enumerate_candidates(GRAPH, read_spec(path))
    assert {" ".join(node_names(GRAPH, each.nodes)) for each in found if not each.refused} == EXPECTED[path.name]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("suffix", [".yaml", ".json"])
def test_a_spec_saved_by_a_windows_editor_is_the_same_spec(tmp_path, suffix, encoding):
    source = EXAMPLES / "op-predicates.yaml"
    spec = read_spec(source)
    text = source.read_text() if suffix == ".yaml" else json.dumps(spec.to_data(), indent="\t")
    saved = tmp_path / f"spec{suffix}"
    saved.write_bytes(f"\n{text}\n".replace("\n", "\r\n\r\n").encode(encoding))
    assert read_spec(saved) == spec


def test_yaml_reads_an_exponent_without_a_point_as_a_number(tmp_path):
    path = tmp_path / "spec.yaml"
    path.write_text("name: s\nrule: {rule: pattern, pattern: Relu($v), where: [{of: v, prop: value, eq: 1e-5}]}")
    assert read_spec(path).rule.where[0].eq == 1e-5


@pytest.mark.parametrize("line_end", ["\t\n", "\r\n\t\r\n"])
def test_yaml_may_have_tabs_on_blank_lines_and_at_line_ends(tmp_path, line_end):
    source, saved = EXAMPLES / "op-predicates.yaml", tmp_path / "spec.yaml"
    saved.write_bytes(source.read_text().replace("\n", line_end).encode())
    assert read_spec(saved) == read_spec(source)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("s.yaml", "name: s\nrule: {rule: by_kind}\nrule: {rule: host}", "'rule' is given twice"),
        ("s.json", '{"name": "s", "rule": {"rule": "by_kind", "rule": "host"}}', "'rule' is given twice"),
        ("s.yaml", "name: s\nrule:\n  rule: pattern\n  pattern: *(...)", '(?s)"s.yaml", line 4.*Put quotes'),
    ],
)
def test_a_slip_in_a_file_is_named(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(BadInputError, match=message):
        read_spec(tmp_path / name)


def test_a_yaml_merge_may_override_a_key(tmp_path):
    path = tmp_path / "spec.yaml"
    path.write_text("name: s\nrule: {rule: union, subs: [&a {rule: host, name: a}, {<<: *a, name: b}]}")
    assert [sub.name for sub in read_spec(path).rule.subs] == ["a", "b"]
