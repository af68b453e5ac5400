"""Converts what an MCP server offers and returns: its tools, two tools for its resources, and their results."""

import asyncio
import base64
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from mcp import Client, MCPError, types
from pydantic import ValidationError

from seamline._util import Json, logger
from seamline.llm import Image, Text, ToolResult
from seamline.schemas import flaw
from seamline.text import one_line, to_json
from seamline.tools import MAX_IMAGE_BYTES, Call, ToolError, image_from

MAX_PAGES = 1000
RESOURCES_SECONDS = 5
MAX_DESCRIPTION = 10_000
_BLOCK_TYPES = ("text", "image", "audio", "resource", "resource_link")
Content = types.ContentBlock | types.TextResourceContents | types.BlobResourceContents


class ListedTool(NamedTuple):
    description: str
    parameters: Json
    read_only: bool
    call: Callable[[Client, Call], Awaitable[ToolResult]]


async def list_tools(client: Client, server: str) -> dict[str, ListedTool]:
    """Return the server's tools, by the server's own names."""
    found: dict[str, ListedTool] = {}
    if client.server_capabilities.tools:
        async for page in _pages(client.list_tools, server):
            for tool in page.tools:
                schema = {key: value for key, value in tool.input_schema.items() if key != "$schema"}
                read_only = bool(tool.annotations and tool.annotations.read_only_hint)
                call = partial(_call_tool, tool.name)
                found.setdefault(tool.name, ListedTool(tool.description or "", schema, read_only, call))
    return (_RESOURCE_TOOLS if await _has_resources(client) else {}) | found


def usable_tools(tools: list[Any], server: str) -> list[Json]:
    """Drop the invalid tools of a raw page. The SDK, or a model vendor, would reject all tools for one bad tool."""
    usable = []
    for tool in tools:
        fields = tool if isinstance(tool, dict) else {}
        name, schema, hints = fields.get("name"), fields.get("inputSchema") or {}, fields.get("annotations")
        if isinstance(schema, dict):
            schema = {"type": "object"} | {key: value for key, value in schema.items() if value is not None}
        if not (name and isinstance(name, str)):
            _warn(server, "lists a tool with no name, which is left out.")
        elif fields.get("execution") == {"taskSupport": "required"}:
            continue  # The tool runs only as an MCP task, which this client does not support.
        elif problem := flaw(schema) or (schema["type"] != "object" and "it does not describe an object"):
            _warn(server, f'has a bad schema for "{one_line(name)}", so that tool is left out: {problem}.')
        else:
            description = str(fields.get("description") or fields.get("title") or "")[:MAX_DESCRIPTION]
            hints = {"readOnlyHint": isinstance(hints, dict) and hints.get("readOnlyHint") is True}
            usable.append({"name": name, "description": description, "inputSchema": schema, "annotations": hints})
    return usable


async def _pages(fetch: Callable[..., Awaitable[Any]], server: str) -> AsyncIterator[Any]:
    cursors: set[str] = set()
    cursor = None
    while True:
        yield (page := await fetch(cursor=cursor))
        if not (cursor := page.next_cursor):
            return
        if cursor in cursors or len(cursors) == MAX_PAGES:
            _warn(server, "never ends its list of tools, so some may be missing.")
            return
        cursors.add(cursor)


async def _call_tool(name: str, client: Client, call: Call) -> ToolResult:
    result = await client.call_tool(name, call.input)
    return call.result(_convert_result(result), is_error=result.is_error)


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
    return call.result(list(map(_convert_block, contents)) or "[It is empty.]")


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


def _convert_result(result: types.CallToolResult) -> list[Text | Image]:
    """Return a result as text and images. Structured content duplicates the blocks, so it is only a fallback."""
    converted = list(map(_convert_block, result.content))
    blocks: list[Text | Image] = [block for block in converted if isinstance(block, Image)]
    # Join the texts into one block, so that each starts on a new line and the length limit covers them all.
    if texts := [block.text for block in converted if isinstance(block, Text) and block.text]:
        blocks.insert(0, Text("\n".join(texts)))
    if blocks or result.structured_content is None:
        return blocks or [Text("[No output.]")]
    return [Text(to_json(result.structured_content).decode())]


def known_block_or_note(block: Any) -> Any:
    """Replace a raw block of an unknown type with a note. The SDK would reject the entire result because of it."""
    kind = block.get("type") if isinstance(block, dict) else None
    if kind in _BLOCK_TYPES:
        return block
    return {"type": "text", "text": f"[Left out: content of the kind {one_line(str(kind))}.]"}


def _convert_block(content: Content) -> Text | Image:
    """Convert content to text or an image. Content that no model can use becomes a note, not an error."""
    match content:
        case types.TextContent() | types.TextResourceContents():
            return Text(content.text)
        case types.EmbeddedResource():
            return _convert_block(content.resource)
        case types.ResourceLink():
            return Text(f"[Resource {content.uri}: {content.description or content.name}]")
        case types.BlobResourceContents():
            return _decode_blob(content.blob, content.mime_type or "binary data")
    return _decode_blob(content.data, content.mime_type)


def _decode_blob(encoded: str, media_type: str) -> Text | Image:
    try:
        data = base64.b64decode(encoded)
    except ValueError:
        return Text(f"[Left out: {media_type} that is not in base64.]")
    if len(data) <= MAX_IMAGE_BYTES and (image := image_from(data)):
        return image
    if media_type.startswith("text/") or media_type.endswith(("json", "xml")):
        with suppress(UnicodeError):
            return Text(data.decode())
    return Text(f"[Left out: {len(data):,} bytes of {media_type}, which a model cannot be shown.]")
