import json

from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from fuzz.mutations import examples
from rig.schema_rules import check_tool_schema
from seamline.wire import SchemaRules
from seamline.wire.aliases import rename_keys
from seamline.wire.tool_schemas import fit_tool_schema

names = st.sampled_from(["a", "items", "$ref", "$filter", "ids[]", "ids", "名前", "", "x" * 65, "a/b"])
rules = st.builds(SchemaRules, plain_names=st.booleans(), loops=st.sampled_from(["any", "optional", "none"]))
REFERENCES = ["#", "#/$defs/a", "#/$defs/ids[]", "#/definitions/a", "#/properties/a", "#/anyOf/0", "#no", "x.json#/a"]
LEAVES = [
    *({"$ref": reference} for reference in REFERENCES),
    *({"type": kind} for kind in ("array", ["array", "null"], "object", "any", "String", [], ["int", "integer"], 3)),
    *({"pattern": pattern} for pattern in (r"^\p{L}+$", "(?<n>a)", "(?!a)", "[", "a+", None)),
    *({"required": required} for required in (True, False, ["a", "a"], ["$filter"], "a", [1])),
    {"minimum": 1, "exclusiveMinimum": True},
    {"exclusiveMaximum": False, "maxLength": -1, "multipleOf": 0, "enum": [], "description": 3, "examples": "a"},
    {"dependencies": {"a": ["ids[]"], "ids": {"type": "array"}}, "properties": []},
    {"additionalProperties": False, "$id": "x.json", "$anchor": "no"},
]
ALONE = ["items", "additionalItems", "additionalProperties", "not", "if", "contains", "propertyNames"]


def odd_nodes(inner):
    named = st.sampled_from(["properties", "properties", "$defs", "definitions", "patternProperties"])
    listed = st.sampled_from(["anyOf", "oneOf", "allOf", "prefixItems", "items"])
    keywords = st.one_of(
        st.tuples(named, st.dictionaries(names, inner, max_size=3)),
        st.tuples(listed, st.lists(inner, max_size=3)),
        st.tuples(st.sampled_from([*ALONE, "properties", "anyOf", "$defs", "$ref"]), inner),
    )
    return st.builds(lambda leaf, more: leaf | dict(more), st.sampled_from(LEAVES), st.lists(keywords, max_size=3))


odd = st.recursive(st.sampled_from([*LEAVES, True, False, None, "string", 7]), odd_nodes, max_leaves=12)


@examples(150)
@given(odd_nodes(odd), rules)
def test_any_schema_of_an_object_becomes_one_that_vendors_accept(schema, rules):
    schema = json.loads(before := json.dumps(schema | {"type": "object"}))
    fitted, _ = fit_tool_schema(schema, rules)
    check_tool_schema(fitted, plain_names=rules.plain_names, required_loops=rules.loops == "any")
    assert json.dumps(schema) == before
    assert json.dumps(fit_tool_schema(json.loads(before), rules)[0]) == json.dumps(fitted)


def objects_of(inner):
    def an_object(fields):
        schema = {"type": "object", "properties": {name: schema for name, (schema, _) in fields.items()}}
        value = {name: value for name, (_, value) in fields.items()}
        return schema | {"required": list(fields), "additionalProperties": False}, value

    return st.dictionaries(names, inner, max_size=3).map(an_object)


def holders_of(inner):
    return st.one_of(
        objects_of(inner),
        inner.map(lambda pair: ({"type": "array", "items": [pair[0]], "additionalItems": False}, [pair[1]])),
        inner.map(lambda pair: ({"type": "object", "additionalProperties": pair[0]}, {"key": pair[1]})),
        inner.map(lambda pair: ({"anyOf": [{"type": "null"}, pair[0]]}, pair[1])),
    )


FITTING = [({"type": "array"}, [1]), (True, "a"), ({"minimum": 1, "exclusiveMinimum": True}, 2)]
FITTING += [({"pattern": r"^\p{L}+$"}, "é"), ({"$ref": "#/definitions/n"}, {"n[]": 1}), ({"$ref": "#/no"}, 1)]
DEFINITIONS = {"n": {"properties": {"n[]": {"type": "integer"}}, "required": ["n[]"]}}


@examples(100)
@given(objects_of(st.recursive(st.sampled_from(FITTING), holders_of, max_leaves=6)), rules)
def test_arguments_that_fitted_still_fit_and_get_their_names_back(pair, rules):
    schema, arguments = pair
    fitted, aliases = fit_tool_schema(schema | {"definitions": DEFINITIONS}, rules)
    sent, validator = rename_keys(arguments, aliases), Draft202012Validator(fitted)
    assert validator.is_valid(sent) and not validator.is_valid(sent | {"other": 1})
    assert not sent or not validator.is_valid({})
    assert rename_keys(sent, {alias: name for name, alias in aliases.items()}) == arguments


RULES = [{"pattern": "^(?=a)"}, {"pattern": "^(?!a)"}, {"type": "string"}, {"type": "array"}, {"required": ["a"]}]
RULES += [{"properties": {"a": False}}, {"patternProperties": {"^(?=a)": {}}}, {"unevaluatedProperties": False}]
VALUES = ["a", "b", [], ["a", "b"], {}, {"a": "a"}, {"a": "b"}, {"b": "a"}]


def combined(inner):
    listed = st.dictionaries(st.sampled_from(["anyOf", "oneOf", "allOf"]), st.lists(inner, min_size=2, max_size=2))
    alone = st.dictionaries(st.sampled_from(["not", "if", "then", "else", "items", "contains"]), inner, max_size=2)
    return st.builds(lambda rule, more: rule | more, st.sampled_from([{}, *RULES]), listed | alone)


@examples(60)
@given(combined(st.recursive(st.sampled_from(RULES), combined, max_leaves=4)), rules)
def test_a_fitted_schema_accepts_whatever_the_tool_accepts(inner, rules):
    schema = {"type": "object", "properties": {"x": inner}}
    own, fitted = Draft202012Validator(schema), Draft202012Validator(fit_tool_schema(schema, rules)[0])
    assert all(fitted.is_valid({"x": value}) for value in VALUES if own.is_valid({"x": value}))
