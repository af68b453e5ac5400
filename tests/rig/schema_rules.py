"""What vendors demand of a tool's schema, written apart from the code that fits schemas."""

import re

from jsonschema import Draft202012Validator


def sent_tools(protocol, body):
    """Return the schema of each tool in a request's body, by name."""
    match protocol:
        case "openai-chat":
            return {tool["function"]["name"]: tool["function"]["parameters"] for tool in body["tools"]}
        case "google":
            return {tool["name"]: tool["parametersJsonSchema"] for tool in body["tools"][0]["functionDeclarations"]}
        case "bedrock":
            specs = [tool["toolSpec"] for tool in body["toolConfig"]["tools"] if "toolSpec" in tool]
            return {spec["name"]: spec["inputSchema"]["json"] for spec in specs}
    return {tool["name"]: tool.get("input_schema") or tool["parameters"] for tool in body["tools"]}


def children(node):
    """Yield each schema directly inside `node`, and whether a value may lack the part that it describes."""
    for key, value in node.items():
        if key in ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions"):
            yield from ((each, key == "properties" and n not in node.get("required", ())) for n, each in value.items())
        elif key in ("anyOf", "oneOf", "allOf", "prefixItems"):
            yield from ((each, False) for each in value)
        elif key in ("items", "contains", "not", "if", "then", "else", "propertyNames"):
            yield value, key == "items" and not node.get("minItems")
        elif key == "additionalProperties" and not isinstance(value, bool):
            yield value, False


def check_tool_schema(schema, *, plain_names=False, required_loops=True):
    Draft202012Validator.check_schema(schema)
    assert schema["type"] == "object" and "properties" in schema
    assert not schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "not", "$ref"}
    definitions = {f"#/$defs/{name}": each for name, each in schema.get("$defs", {}).items()}

    def check(node, depth):
        assert isinstance(node, dict) and depth <= 32
        assert "array" not in node.get("type", ()) or "items" in node
        assert set(node.get("required", ())) <= set(node.get("properties", ()))
        assert "$ref" not in node or node["$ref"] in definitions
        assert not re.search(r"\(\?<?[=!]", node.get("pattern", ""))
        assert not plain_names or all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", n) for n in node.get("properties", ()))
        for child, _ in children(node):
            check(child, depth + 1)

    def follow(node, path):
        if reference := node.get("$ref"):
            assert reference not in path
            follow(definitions[reference], [*path, reference])
        for child, is_optional in children(node):
            if not is_optional:
                follow(child, path)

    check(schema, 1)
    for reference, definition in () if required_loops else definitions.items():
        follow(definition, [reference])
