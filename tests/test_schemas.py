"""No schema makes a check run for long."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from seamline import SeamlineError, schemas
from seamline.schemas import flaw, mismatch

DRAFT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}


@pytest.mark.parametrize("keyword", ["allOf", "anyOf", "oneOf"])
def test_references_that_double_are_refused(keyword):
    parts = {f"d{i}": {keyword: [{"$ref": f"#/$defs/d{i + 1}"}] * 2} for i in range(40)} | {"d40": {"type": "object"}}
    assert "rules to one value" in flaw({"$defs": parts, "properties": {"a": {"$ref": "#/$defs/d0"}}})


@pytest.mark.parametrize("schema", [{"$ref": "#"}, {"anyOf": [{"type": "null"}, {"not": {"$ref": "#"}}]}])
def test_references_in_a_circle_are_refused(schema):
    assert "in a circle" in flaw(schema)


def test_a_dict_that_holds_one_object_many_times_is_refused():
    schema = {"type": "string"}
    for _ in range(40):
        schema = {"properties": {"a": schema, "b": schema}}
    assert "values" in flaw(schema)


def test_a_tree_is_a_schema():
    tree = DRAFT | {"properties": {"children": {"items": {"$ref": "#"}}, "name": {"type": "string"}}}
    assert not flaw(tree) and "$.children[0].name" in mismatch({"children": [{"name": 1}]}, tree)


def nested(depth):
    return {"a": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (DRAFT | {"allOf": [{"properties": {"a": {"$ref": "#"}}}] * 2}, nested(40)),
        ({"type": "string", "pattern": "^(a|aa)+$"}, "a" * 80 + "!"),
        (
            {"type": "object", "additionalProperties": False, "patternProperties": {"^(a|aa)+$": {}}},
            {"a" * 80 + "!": 1},
        ),
        ({"unevaluatedProperties": False, "allOf": [{"patternProperties": {"^(a|aa)+$": {}}}]}, {"a" * 80 + "!": 1}),
    ],
)
def test_a_check_that_would_take_long_is_given_up(monkeypatch, schema, value):
    monkeypatch.setattr(schemas, "CHECK_SECONDS", 0.05)
    assert not flaw(schema)
    with pytest.raises(SeamlineError, match="BAD_OUTPUT: the answer could not be checked"):
        mismatch(value, schema)


WORDS = st.text("ab", max_size=2)
RULES = st.sampled_from([True, False, {"type": "integer"}, {"pattern": "^a"}])
PATTERNS = st.dictionaries(st.sampled_from(["^a", "b$", "^$"]), RULES)


@given(st.dictionaries(WORDS, RULES), PATTERNS, RULES, st.dictionaries(WORDS, WORDS | st.integers(0, 1)))
def test_patterns_decide_as_they_do_in_jsonschema(named, patterns, others, value):
    schema = {"properties": named, "patternProperties": patterns, "additionalProperties": others}
    assert (mismatch(value, schema) is None) == Draft202012Validator(schema).is_valid(value)


@pytest.mark.parametrize("draft", ["2019-09", "2020-12"])
def test_a_pattern_that_is_slow_only_in_re_is_decided_beside_unevaluated_properties(draft):
    schema = {"patternProperties": {"^(a+)+$": {}}, "unevaluatedProperties": False}
    schema["$schema"] = f"https://json-schema.org/draft/{draft}/schema"
    assert "was unexpected" in mismatch({"a" * 40 + "!": 1}, schema) and mismatch({"a" * 40: 1}, schema) is None


OWN = {"properties": st.dictionaries(WORDS, RULES), "patternProperties": PATTERNS, "unevaluatedProperties": RULES}
PARTS = st.fixed_dictionaries({}, optional=OWN) | st.sampled_from([{"$ref": "#/$defs/a"}, {"additionalProperties": {}}])
APPLIED = {name: st.lists(PARTS, min_size=1, max_size=2) for name in ("allOf", "anyOf", "oneOf")}
APPLIED |= {"if": PARTS, "then": PARTS, "else": PARTS, "dependentSchemas": st.dictionaries(WORDS, PARTS, max_size=1)}


@given(st.fixed_dictionaries({}, optional=OWN | APPLIED), RULES, st.dictionaries(WORDS, WORDS | st.integers(0, 1)))
def test_unevaluated_properties_are_those_of_jsonschema(schema, others, value):
    schema |= {"$defs": {"a": {"properties": {"a": True}}}, "unevaluatedProperties": others}
    assert (mismatch(value, schema) is None) == Draft202012Validator(schema).is_valid(value)


@pytest.mark.parametrize(
    ("items", "are_unique"),
    [
        ([1, True, "1", [1], [True], {}, [], None, 0, False], True),
        ([1, 1.0], False),
        ([{"a": 1, "b": [2]}, {"b": [2], "a": 1}], False),
        ([{"n": n} for n in range(30_000)], True),
    ],
)
def test_items_are_unique_as_json_has_it(items, are_unique):
    assert (mismatch(items, {"uniqueItems": True}) is None) == are_unique


@pytest.mark.parametrize(
    ("pattern", "fits", "does_not"),
    [
        (r"^\p{L}+$", "héron", "h1"),
        (r"^[\p{Script=Greek}\u{1F426}]+$", "λ🐦", "u"),
        (r"^(?<bird>a|b)\k<bird>$", "bb", "ab"),
        (r"^a[^]b[0-9]$", "a\nb1", "ab1"),
        (r"^a[]|b", "b", "a"),
        (r"^[^]]\cJ$", "a\n", "]\n"),
        (r"(?<=a+)\\k<x>", r"aa\k<x>", "aa"),
    ],
)
def test_a_pattern_in_the_syntax_of_javascript_is_valid_and_is_applied(pattern, fits, does_not):
    schema = {"type": "string", "pattern": pattern}
    assert not flaw(schema) and not mismatch(fits, schema) and mismatch(does_not, schema)
    assert not flaw({"type": "object", "patternProperties": {pattern: {}}})
    assert "regex" in flaw({"type": "string", "pattern": pattern + "("})
