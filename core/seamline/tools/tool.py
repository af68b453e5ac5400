"""The `Tool` protocol, the values that tools use, and the wrapper that makes a tool from a function."""

import asyncio
import base64
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Protocol

import pydantic
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from seamline._util.errors import SeamlineError
from seamline.llm import Image, Text, ToolResult, Usage
from seamline.sessions import Session
from seamline.text import to_json

MAX_RESULT_CHARACTERS = 200_000
MAX_IMAGE_BYTES = 5_000_000

# By media type: the bytes that start such a file, and bytes that a complete file contains.
_IMAGE_SIGNATURES = {
    "image/png": (b"\x89PNG\r\n\x1a\n", b"IEND"),
    "image/jpeg": (b"\xff\xd8\xff", b"\xff\xd9"),
    "image/gif": (b"GIF8", b"\x00;"),
    "image/webp": (b"RIFF", b"WEBPVP8"),
}


@dataclass(frozen=True)
class Call:
    """A tool call, as the tool and `tools/call` middleware receive it."""

    id: str
    name: str
    input: dict[str, Any]
    session: Session

    def result(self, value: object, *, is_error: bool = False, usage: Usage | None = None) -> ToolResult:
        """Build the result from text, `Text` and `Image` blocks, or any JSON value. `usage` counts in the turn."""
        blocks: Sequence[Any] = value if isinstance(value, list | tuple) and value else [value]
        if not all(isinstance(block, Text | Image) for block in blocks):
            blocks = [] if value is None else [Text(value if isinstance(value, str) else to_json(value).decode())]
        return ToolResult(self.id, tuple(map(_truncate, blocks)), is_error, usage)


class Tool(Protocol):
    """A tool. `@ctx.tools.tool` makes one from a function. Implement it yourself if you already have a schema.

    Set `concurrent = True` to let consecutive calls run in parallel although the tool is not read-only.
    """

    description: str
    parameters: dict[str, Any]
    read_only: bool  # A read-only tool may run in parallel with others, and the log is not synced first.

    async def run(self, call: Call) -> object:
        """Return a value for `Call.result`. If cancelled, add a note to the `CancelledError` to have it logged."""


class ToolError(SeamlineError):
    """A failure that the model reads as the tool's result. Say what the model should try instead."""

    def __init__(self, message: str) -> None:
        super().__init__("TOOL", message)


def _truncate(block: Text | Image) -> Text | Image:
    if isinstance(block, Text) and len(block.text) > MAX_RESULT_CHARACTERS:
        note = f"\n[Cut short. The whole result had {len(block.text):,} characters.]"
        return Text(block.text[: MAX_RESULT_CHARACTERS - len(note)] + note)
    return block


class FunctionTool:
    """A tool made from a typed function. The docstring is its description, and the signature is its schema."""

    def __init__(self, function: Callable[..., Any], read_only: bool) -> None:
        self.function = function
        self.read_only = read_only
        self.description = inspect.getdoc(function) or ""
        self.session_parameters: list[str] = []

        fields: dict[str, Any] = {}
        for name, parameter in inspect.signature(function, eval_str=True).parameters.items():
            annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise SeamlineError("BAD_PLUGIN", f'a tool takes named parameters only, and "{parameter}" is not one.')
            if annotation is Session or (name == "session" and annotation is Any):
                self.session_parameters.append(name)
            else:
                # Use an alias, since a pydantic field cannot be called "json", "copy" or "model_config".
                default = ... if parameter.default is parameter.empty else parameter.default
                fields[f"p_{name}"] = (Annotated[annotation, pydantic.Field(alias=name)], default)
        self.arguments = pydantic.create_model("Arguments", __config__=pydantic.ConfigDict(extra="forbid"), **fields)
        self.parameters = self.arguments.model_json_schema(schema_generator=_LeanSchema)
        del self.parameters["title"]

    async def run(self, call: Call) -> object:
        try:
            checked = self.arguments.model_validate(call.input)
        except pydantic.ValidationError as invalid:
            errors = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in invalid.errors()[:10])
            names = ", ".join(self.parameters["properties"]) or "none"
            raise ToolError(f"Invalid arguments. {errors}. The parameters of {call.name} are: {names}.") from None
        arguments = {name.removeprefix("p_"): value for name, value in vars(checked).items()}
        arguments |= dict.fromkeys(self.session_parameters, call.session)
        if inspect.iscoroutinefunction(self.function):
            return await self.function(**arguments)
        value = await asyncio.to_thread(self.function, **arguments)
        return await value if inspect.isawaitable(value) else value


class _LeanSchema(GenerateJsonSchema):
    """Omits field titles, which would cost tokens in every request, and keeps the parameters in order."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        return value


def image_from(data: bytes) -> Image | None:
    """Return an `Image` if the bytes are a complete PNG, JPEG, GIF or WebP file. Otherwise return None."""
    for media_type, (start, mark) in _IMAGE_SIGNATURES.items():
        if data.startswith(start) and mark in data:
            return Image(media_type, base64.b64encode(data).decode())
    return None
