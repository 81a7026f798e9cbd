import pytest
import yaml

from intarsia.errors import BadInputError
from intarsia.rules import parse_spec, read_spec, spec_schema


def pattern(text, *where):
    return {"rule": "pattern", "pattern": text, "where": list(where)}


def combine(combiner):
    return {"rule": "combine", "sub": {"rule": "by_kind"}, "combiners": [{"combiner": "tuple_arg"}, combiner]}


def refusal(data):
    with pytest.raises(BadInputError) as caught:
        parse_spec(data)
    return str(caught.value)


@pytest.mark.parametrize(
    ("rule", "path", "words"),
    [
        ({"rule": "by_knd"}, "rule.rule", "nearest valid name is 'by_kind'"),
        ({"name": "untagged"}, "rule.rule", "required"),
        ({"rule": "primitive", "sub": "by_kind"}, "rule.sub", "object"),
        ({"rule": "primitive", "sub": {"rule": "host", "nmae": "x"}}, "rule.sub.nmae", "'name'"),
        ({"rule": "composite", "sub": {"rule": "host"}}, "rule.name", "required"),
        ({"rule": "only_valid", "sub": {"rule": "host"}, "max_exits": -1}, "rule.max_exits", "0"),
        ({"rule": "only_valid", "sub": {"rule": "host"}, "max_depth": True}, "rule.max_depth", "integer"),
        ({"rule": "union", "subs": {"rule": "host"}}, "rule.subs", "list"),
        ({"rule": "union", "subs": [{"rule": "host"}, pattern("Add(_, Rleu(_))")]}, "rule.subs[1].pattern", "'Relu'"),
        ({"rule": "grow", "anchors": ["Conv", "matmul"]}, "rule.anchors[1]", "'MatMul'"),
        (combine({"combiner": "constants"}), "rule.combiners[1].combiner", "'constant'"),
        (
            combine({"combiner": "all_simple", "pairs": [["reduce", "elementwise"]]}),
            "rule.combiners[1].pairs[0][1]",
            "'elemwise'",
        ),
        (pattern("Add(_, Rleu(_))"), "rule.pattern", "column 8: unknown op"),
        (pattern("Add(_, cnst)"), "rule.pattern", "column 8: unknown term 'cnst'; the nearest valid name is 'const'"),
        (pattern("Add(_ _)"), "rule.pattern", "column 7: unexpected '_'"),
        (pattern("Add(_, Relu)"), "rule.pattern", "column 12: unexpected ')'; expected '(' or '?'"),
        (pattern("Add(..., _)"), "rule.pattern", "column 8"),
        (pattern("Relu(_"), "rule.pattern", "column 7: the pattern ends early"),
        (pattern(""), "rule.pattern", "column 1"),
        (pattern("Add(_,\n  #)"), "rule.pattern", "line 2, column 3"),
        (pattern("Relu?(...)"), "rule.pattern", "column 5: an optional op"),
        (pattern("Relu(" * 3000 + "_" + ")" * 3000), "rule.pattern", "200 terms"),
        (pattern("Relu($input)", {"of": "inptu", "dim": 0, "eq": 1}), "rule.where[0].of", "'input'"),
        (pattern("$c:Conv(...)", {"of": "c", "attr": "groups", "eq": 1}), "rule.where[0].attr", "'group'"),
        (pattern("Relu($v)", {"of": "v", "prop": "dtpye", "eq": 1}), "rule.where[0].prop", "'dtype'"),
        (pattern("Relu($v)", {"of": "v", "prop": "dtype", "in": ["float32"]}), "rule.where[0].in", "'float'"),
        (pattern("Relu($v)", {"of": "v", "dim": 0, "prop": "rank", "eq": 1}), "rule.where[0]", "exactly one"),
        (pattern("Relu($v)", {"of": "v", "dim": 0}), "rule.where[0]", "'multiple_of'"),
        (pattern("Relu($v)", {"of": "v", "dim": 0, "min": "2"}), "rule.where[0].min", "number"),
        (pattern("Relu($v)", {"of": "v", "dim": 0, "eq": {}}), "rule.where[0].eq", "number"),
        (pattern("Relu($v)", {"of": "v", "dim": 0, "multiple_of": 0}), "rule.where[0].multiple_of", "greater"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_rule_is_refused_with_its_path(rule, path, words):
    message = refusal({"name": "s", "rule": rule})
    assert message.startswith(f"bad spec: {path}: ")
    assert words in message


def test_a_bad_dtype_in_validation_is_refused():
    message = refusal({"name": "s", "rule": {"rule": "host"}, "validate": {"dtypes": ["flaot16"]}})
    assert "validate.dtypes[0]" in message
    assert "'float16'" in message


def test_a_rule_that_contains_itself_is_refused():
    assert "nested more than" in refusal(yaml.safe_load("name: s\nrule: &self {rule: primitive, sub: *self}"))


def test_aliases_cannot_make_a_spec_huge():
    rule = {"rule": "host"}
    for _ in range(12):
        rule = {"rule": "union", "subs": [rule] * 10}
    assert "more than 100,000 values" in refusal({"name": "s", "rule": rule})


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("empty.yaml", b"", "expected an object with 'name' and 'rule'"),
        ("cut.json", b'{"name":\n "s",', "line 2"),
        ("binary.yaml", b"\x80\x00\xff", "cannot parse"),
        ("code.yaml", b"!!python/name:os.getcwd", "cannot parse"),
        ("absent.yaml", None, "cannot read"),
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, name, content, words):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(BadInputError, match=words) as caught:
        read_spec(tmp_path / name)
    assert name in str(caught.value)


def test_the_schema_describes_every_rule_as_documents_write_it():
    schema = spec_schema()
    assert set(schema["properties"]["rule"]["discriminator"]["mapping"]) == {
        *("pattern", "by_kind", "host", "union", "composite", "primitive", "only_valid", "combine", "grow"),
        *("siblings", "widen"),
    }
    assert "validate" in schema["properties"]
    assert "in" in schema["$defs"]["Where"]["properties"]
    assert schema["$defs"]["Pattern"]["required"] == ["rule", "pattern"]
