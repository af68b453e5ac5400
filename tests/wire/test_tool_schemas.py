import json

import pytest
from pydantic import BaseModel

from rig.schema_rules import check_tool_schema
from seamline.wire import SchemaRules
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
        (holding(a=TEXT | {"required": True}, b=False), holding(a=TEXT) | {"required": ["a"]}),
        ({"required": ["a"]}, {"required": ["a"], "properties": {"a": {}}}),
        ({"required": ["a"], "additionalProperties": False}, {"required": [], "additionalProperties": False}),
        ({"pattern": r"\p{L}", "description": "A."}, {"description": r'A. {"pattern": "\\p{L}"}'}),
        ({"pattern": "^(?:a|b)+$"}, {"pattern": "^(?:a|b)+$"}),
        ({"$ref": "https://example.com/a"}, {"description": '{"schema at": "https://example.com/a"}'}),
    ],
)
def test_a_form_that_a_vendor_refuses_becomes_one_that_says_the_same(given, fitted):
    assert fit(holding(x=given))["properties"]["x"] == fitted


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
