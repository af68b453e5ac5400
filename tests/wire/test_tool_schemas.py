import json

import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel

from rig.schema_rules import check_tool_schema
from seamline.wire import SchemaRules
from seamline.wire.aliases import rename_keys
from seamline.wire.tool_schemas import fit_tool_schema

TEXT = {"type": "string"}


def fit(schema, **rules):
    return fit_tool_schema(schema, SchemaRules(**rules))[0]


def holding(**properties):
    return {"type": "object", "properties": properties}


class Leaf(BaseModel):
    size: int = 1


class Tree(BaseModel):
    name: str | None
    children: list["Tree"]
    leaves: dict[str, Leaf]


class Forest(BaseModel):
    trees: list[Tree]


def test_an_ordinary_schema_keeps_its_bytes():
    schema = Forest.model_json_schema()
    assert json.dumps(fit(schema, plain_names=True, loops="optional")) == json.dumps(schema)


@pytest.mark.parametrize(
    ("given", "fitted"),
    [
        ({"type": ["array", "null"]}, {"type": ["array", "null"], "items": {}}),
        (True, {}),
        ({"type": "Int", "description": None}, {"type": "integer"}),
        ({"minimum": 1, "exclusiveMinimum": True, "exclusiveMaximum": False}, {"exclusiveMinimum": 1}),
        ({"items": [TEXT], "additionalItems": False}, {"prefixItems": [TEXT], "items": {}, "maxItems": 1}),
        (holding(a=TEXT | {"required": True}), holding(a=TEXT) | {"required": ["a"]}),
        (holding(a=False), holding() | {"description": '{"forbids": ["a"]}'}),
        ({"required": ["a"]}, {"required": ["a"], "properties": {"a": {}}}),
        ({"required": ["a"], "additionalProperties": False}, {"required": [], "additionalProperties": False}),
        ({"pattern": r"\p{L}", "description": "A."}, {"description": r'A. {"pattern": "\\p{L}"}'}),
        ({"pattern": "^(?:a|b)+$"}, {"pattern": "^(?:a|b)+$"}),
        ({"$ref": "https://example.com/a"}, {"description": '{"schema at": "https://example.com/a"}'}),
    ],
)
def test_a_form_that_a_vendor_refuses_becomes_one_that_says_the_same(given, fitted):
    assert fit(holding(x=given))["properties"]["x"] == fitted


AHEAD = {"pattern": "^(?=a)"}


@pytest.mark.parametrize(
    ("given", "value"),
    [
        ({"oneOf": [TEXT | AHEAD, TEXT | {"pattern": "^(?!a)"}]}, "a"),
        ({"oneOf": [holding(a=False), holding(b=False)]}, {"a": 1}),
        ({"not": AHEAD}, "b"),
        ({"not": {"$ref": "#/$defs/ahead"}}, "b"),
        ({"if": AHEAD, "then": {"minLength": 2}}, "b"),
        ({"contains": AHEAD, "maxContains": 1}, ["a", "b"]),
        ({"patternProperties": {"^(?=a)": {}}, "unevaluatedProperties": False}, {"a": 1}),
        (holding(**{"a b": TEXT}) | {"propertyNames": {"enum": ["a b"]}}, {"a b": "c"}),
    ],
)
def test_a_rule_that_became_a_note_refuses_nothing_by_its_absence(given, value):
    schema = holding(x=given) | {"$defs": {"ahead": AHEAD}}
    fitted, aliases = fit_tool_schema(schema, SchemaRules(plain_names=True))
    Draft202012Validator(schema).validate({"x": value})
    Draft202012Validator(fitted).validate(rename_keys({"x": value}, aliases))


def test_a_condition_at_the_root_stays_in_sight():
    fitted = fit(holding(a=TEXT) | {"allOf": [{"if": {"required": ["a"]}, "then": holding(extra=TEXT)}]})
    assert "allOf" not in fitted and '"extra"' in fitted["description"]


def test_a_reference_to_any_place_survives_a_renaming():
    schema = holding(**{"a[]": TEXT, "b": {"$ref": "#/properties/a%5B%5D"}, "c": {"$ref": "#it"}})
    fitted = fit(schema | {"definitions": {"d": {"$anchor": "it", "type": "null"}, "unused": {}}}, plain_names=True)
    assert [fitted["$defs"][fitted["properties"][name]["$ref"][8:]] for name in "bc"] == [TEXT, {"type": "null"}]
    assert len(fitted["$defs"]) == 2


def test_a_reference_at_the_root_becomes_an_object():
    fitted = fit(Tree.model_json_schema())
    assert "$ref" not in fitted and fitted["required"] == list(fitted["properties"]) == ["name", "children", "leaves"]


def test_each_branch_at_the_root_keeps_its_form_of_a_property():
    forms = [holding(do={"const": name}, **{name: TEXT}) | {"required": ["do", name]} for name in "ab"]
    fitted = fit({"oneOf": forms})
    assert fitted["properties"] == {"do": {"anyOf": [{"const": "a"}, {"const": "b"}]}, "a": TEXT, "b": TEXT}
    assert fitted["required"] == ["do"] and '[["do", "a"], ["do", "b"]]' in fitted["description"]


def test_a_loop_is_cut_only_where_the_protocol_needs_it():
    value = {"anyOf": [TEXT, {"type": "object", "additionalProperties": {"$ref": "#/$defs/value"}}]}
    schema = holding(x={"$ref": "#/$defs/value"}) | {"$defs": {"value": value}}
    assert fit(schema) == schema
    check_tool_schema(fit(schema, loops="optional"), required_loops=False)


def test_a_very_deep_schema_is_cut_short():
    schema = TEXT
    for _ in range(5000):
        schema = holding(x=schema)
    check_tool_schema(fit(schema))


def test_a_long_chain_of_references_is_no_trouble():
    chain = {str(at): {"allOf": [{"$ref": f"#/$defs/{at + 1}"}]} for at in range(3000)}
    assert fit({"$ref": "#/$defs/0", "$defs": chain}) == holding()


def test_a_schema_that_holds_itself_is_refused():
    schema = holding()
    schema["properties"] |= {"a": schema, "b": schema}
    with pytest.raises(ValueError, match="more than 50,000 parts"):
        fit(schema)
