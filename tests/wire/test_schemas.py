import pytest
from hypothesis import given
from hypothesis import strategies as st

from seamline.schemas import flaw, mismatch
from seamline.wire import closed_schema, is_strict, object_schema, plain_schema

names = st.sampled_from(["a", "minimum", "properties", "$ref"])  # A property may be named like a keyword.
leaves = st.sampled_from(
    [({"type": "integer", "minimum": 1}, 2), ({"type": "string", "maxLength": 3}, "ab"), ({"type": "null"}, None)]
)


def holding(inner):
    def an_object(fields):
        schema = {"type": "object", "properties": {name: schema for name, (schema, _) in fields.items()}}
        return schema | {"required": list(fields)}, {name: value for name, (_, value) in fields.items()}

    arrays = inner.map(lambda pair: ({"type": "array", "items": pair[0], "maxItems": 2}, [pair[1]]))
    choices = inner.map(lambda pair: ({"oneOf": [pair[0]]}, pair[1]))
    return st.dictionaries(names, inner, max_size=3).map(an_object) | arrays | choices


@given(st.recursive(leaves, holding, max_leaves=6))
def test_a_rewritten_schema_is_a_schema_and_takes_what_the_original_described(pair):
    schema, value = pair
    before = repr(schema)
    for rewritten in (closed_schema(schema), plain_schema(schema)):
        assert not flaw(rewritten) and not mismatch(value, rewritten)
        assert "properties" not in schema or mismatch(value | {"other": 1}, rewritten)
    assert repr(schema) == before and "'minimum': 1" not in repr(plain_schema(schema))


@pytest.mark.parametrize(
    ("field", "required", "strict"),
    [
        ({"type": ["string", "null"]}, ["a"], True),
        ({"type": "string"}, [], False),
        ({"type": "object"}, ["a"], False),
        ({"type": "array"}, ["a"], False),
        ({"not": {"type": "string"}}, ["a"], False),
    ],
)
def test_strict_is_claimed_only_where_openai_takes_it(field, required, strict):
    assert is_strict(closed_schema({"type": "object", "properties": {"a": field}, "required": required})) == strict


def test_a_choice_at_the_root_of_a_tool_becomes_one_object():
    forms = [{"properties": {name: {}}, "required": [name]} for name in "ab"]
    assert object_schema({"oneOf": forms}) == {"type": "object", "properties": {"a": {}, "b": {}}}


def test_a_remote_reference_is_an_error_and_is_not_fetched(model):
    assert "leads nowhere" in flaw({"properties": {"a": {"$ref": f"{model.url}/schema"}}}) and not model.received
    assert not flaw({"$defs": {"a": {}}, "items": {"$ref": "#/$defs/a"}})


def test_the_parts_of_an_all_of_stay_open_and_a_wrapper_is_no_schema():
    both = {"allOf": [{"properties": {name: {}}} for name in "ab"]}
    assert not mismatch({"a": 1, "b": 2}, closed_schema(both))
    assert "wrapper" in flaw({"name": "answer", "schema": both})
