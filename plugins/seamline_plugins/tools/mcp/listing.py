"""Lists what an MCP server offers: its tools, two tools for its resources, and its prompts."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from mcp import Client, MCPError, types
from pydantic import ValidationError

from seamline._util import Json, logger
from seamline.llm import ToolResult
from seamline.text import one_line, well_formed
from seamline.tools import Call, ToolError
from seamline_plugins.tools.mcp.content import convert_block, convert_result

MAX_PAGES = 1000
RESOURCES_SECONDS = 5
PROMPTS_SECONDS = 10
MAX_DESCRIPTION = 10_000


class ListedTool(NamedTuple):
    description: str
    parameters: Json
    read_only: bool
    call: Callable[[Client, Call], Awaitable[ToolResult]]


class ListedPrompt(NamedTuple):
    name: str
    description: str
    arguments: dict[str, bool]  # Whether each is required, in the server's order.


class Listing(NamedTuple):
    tools: dict[str, ListedTool]
    prompts: dict[str, ListedPrompt]
    instructions: str


async def list_all(client: Client, server: str) -> Listing:
    tools = await _list_tools(client, server)
    return Listing(tools, await _list_prompts(client, server), well_formed(client.instructions or "").strip())


async def _list_prompts(client: Client, server: str) -> dict[str, ListedPrompt]:
    """Return the server's prompts. A failure here must not cost the server its tools."""
    found: dict[str, ListedPrompt] = {}
    if client.server_capabilities.prompts:
        try:
            async with asyncio.timeout(PROMPTS_SECONDS):
                async for page in _pages(client.list_prompts, server, "prompts"):
                    for prompt in page.prompts:
                        arguments = {each.name: each.required for each in prompt.arguments}
                        found.setdefault(prompt.name, ListedPrompt(prompt.name, prompt.description, arguments))
        except (TimeoutError, MCPError, ValidationError) as error:
            if not (isinstance(error, MCPError) and error.code == types.METHOD_NOT_FOUND):  # Then it has none.
                _warn(server, f"did not list all its prompts: {one_line(str(error)) or 'it took too long'}.")
    return found


def usable_prompts(prompts: list[Any], server: str) -> list[Json]:
    """Drop the invalid prompts of a raw page. The SDK would reject all prompts for one bad prompt."""
    usable = []
    for prompt in prompts:
        given = (prompt.get("arguments") or []) if isinstance(prompt, dict) else None
        if isinstance(given, list) and all(map(_has_name, [prompt, *given])):
            arguments = [{"name": each["name"], "required": each.get("required") is True} for each in given]
            description = str(prompt.get("description") or prompt.get("title") or "")
            usable.append({"name": prompt["name"], "description": description, "arguments": arguments})
        else:
            _warn(server, "lists a prompt that has no name, or an argument with no name. That prompt is left out.")
    return usable


def _has_name(entry: object) -> bool:
    return isinstance(entry, dict) and isinstance(entry.get("name"), str) and bool(entry["name"])


async def _list_tools(client: Client, server: str) -> dict[str, ListedTool]:
    """Return the server's tools, by the server's own names."""
    found: dict[str, ListedTool] = {}
    if client.server_capabilities.tools:
        async for page in _pages(client.list_tools, server, "tools"):
            for tool in page.tools:
                read_only = bool(tool.annotations and tool.annotations.read_only_hint)
                call = partial(_call_tool, tool.name)
                found.setdefault(tool.name, ListedTool(tool.description or "", tool.input_schema, read_only, call))
    return (_RESOURCE_TOOLS if await _has_resources(client) else {}) | found


def usable_tools(tools: list[Any], server: str) -> list[Json]:
    """Drop the invalid tools of a raw page. The SDK would reject all tools for one bad tool.

    A schema need not be valid. The server checks the arguments, and a provider fits the schema to its vendor.
    """
    usable = []
    for tool in tools:
        fields = tool if isinstance(tool, dict) else {}
        name, schema, hints = fields.get("name"), fields.get("inputSchema") or {}, fields.get("annotations")
        if not (name and isinstance(name, str)):
            _warn(server, "lists a tool with no name, which is left out.")
        elif fields.get("execution") == {"taskSupport": "required"}:
            continue  # The tool runs only as an MCP task, which this client does not support.
        elif not (schema := _object_schema(schema)):
            _warn(server, f'has a schema for "{one_line(name)}" that describes no object, so that tool is left out.')
        else:
            description = str(fields.get("description") or fields.get("title") or "")[:MAX_DESCRIPTION]
            hints = {"readOnlyHint": isinstance(hints, dict) and hints.get("readOnlyHint") is True}
            usable.append({"name": name, "description": description, "inputSchema": schema, "annotations": hints})
    return usable


def _object_schema(given: object) -> Json | None:
    """Return the schema with a root that the SDK accepts, or None if the schema is not that of an object."""
    if not isinstance(given, dict):
        return None
    schema = {"type": "object"} | {key: value for key, value in given.items() if value is not None and key != "$schema"}
    if "object" not in str(schema["type"]).lower():
        return None
    if "properties" in schema:
        named = schema["properties"].items() if isinstance(schema["properties"], dict) else ()
        parts = ((name, {"type": part} if isinstance(part, str) else part) for name, part in named)
        schema["properties"] = {name: part if isinstance(part, dict | bool) else {} for name, part in parts}
    if "required" in schema:
        names = schema["required"] if isinstance(schema["required"], list) else [schema["required"]]
        schema["required"] = [name for name in names if isinstance(name, str)]
    return schema | {"type": "object"}


async def _pages(fetch: Callable[..., Awaitable[Any]], server: str, what: str) -> AsyncIterator[Any]:
    cursors: set[str] = set()
    cursor = None
    while True:
        yield (page := await fetch(cursor=cursor))
        if not (cursor := page.next_cursor):
            return
        if cursor in cursors or len(cursors) == MAX_PAGES:
            _warn(server, f"never ends its list of {what}, so some may be missing.")
            return
        cursors.add(cursor)


async def _call_tool(name: str, client: Client, call: Call) -> ToolResult:
    result = await client.call_tool(name, call.input)
    return call.result(convert_result(result), is_error=result.is_error)


async def _has_resources(client: Client) -> bool:
    """Return whether the server really has resources. Most servers claim the capability and have none."""
    if client.server_capabilities.resources:
        with suppress(TimeoutError):
            async with asyncio.timeout(RESOURCES_SECONDS):
                with suppress(MCPError, ValidationError):
                    if (await client.list_resources()).resources:
                        return True
                return bool(await _template_lines(client))
    return False


async def _template_lines(client: Client) -> list[str]:
    with suppress(MCPError, ValidationError):  # A server need not support templates.
        page = await client.list_resource_templates()
        return [_resource_line(each.uri_template, each) for each in page.resource_templates]
    return []


def _resource_line(uri: str, resource: types.Resource | types.ResourceTemplate) -> str:
    return f"{uri}  {one_line(resource.description or resource.name)}"


async def _list_resources(client: Client, call: Call) -> ToolResult:
    cursor = str(call.input.get("cursor") or "") or None
    page = await client.list_resources(cursor=cursor)
    lines = [] if cursor else await _template_lines(client)
    lines += [_resource_line(each.uri, each) for each in page.resources]
    if page.next_cursor:
        lines.append(f"[There are more. Go on with cursor={page.next_cursor}]")
    return call.result("\n".join(lines) or "There are none.")


async def _read_resource(client: Client, call: Call) -> ToolResult:
    if not isinstance(uri := call.input.get("uri"), str):
        raise ToolError("Give the uri of the resource, as text.")
    contents = (await client.read_resource(uri)).contents
    return call.result(list(map(convert_block, contents)) or "[It is empty.]")


def _warn(server: str, text: str) -> None:
    logger.warning('The MCP server "%s" %s', server, text)


_RESOURCE_TOOLS = {
    "list_resources": ListedTool(
        "List this server's resources. In a URI, fill in any {name}.",
        {"type": "object", "properties": {"cursor": {"type": "string"}}},
        True,
        _list_resources,
    ),
    "read_resource": ListedTool(
        "Read one of this server's resources.",
        {"type": "object", "properties": {"uri": {"type": "string"}}, "required": ["uri"]},
        True,
        _read_resource,
    ),
}
