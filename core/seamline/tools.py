"""The `tools` seam: the tools that the model can call. A tool's name is its route."""

import asyncio
import base64
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Protocol, TypeVar, overload

import pydantic
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from seamline._kernel.registry import Next, Seam
from seamline._util import Json, event_types, logger
from seamline._util.errors import PluginCode, SeamlineError, explain, suggest
from seamline._util.secrets import SESSION_MASK
from seamline.llm import Image, Reply, Text, ToolCall, ToolResult, ToolSpec, Usage
from seamline.sessions import Denied, Session
from seamline.text import from_json, one_line, to_json

__all__ = ["MAX_IMAGE_BYTES", "Call", "Tool", "ToolError", "Tools", "image_from"]

Function = TypeVar("Function", bound=Callable[..., Any])
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")
_listeners: ContextVar[list[Callable[[ToolResult], None]]] = ContextVar("listeners")  # For `Tools.on_result`.
MAX_RESULT_CHARACTERS = 200_000
MAX_IMAGE_BYTES = 20_000_000  # The row `image-fallback` fits an image to the lower limits of a model.
_MAX_LISTED = 30  # The most names that an error lists.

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
        """Return a value for `Call.result`. On cancellation, notes on the `CancelledError` go into the result."""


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
            usage = _show_usage(call.name, self, [str(each["loc"][0]) for each in invalid.errors() if each["loc"]])
            message = f"Invalid arguments. {errors}. The parameters of {call.name} are: {names}.\n{usage}"
            raise ToolError(message) from None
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


def _show_usage(name: str, tool: Tool, also: Sequence[str] = ()) -> str:
    """Return a line with the form of a right call. It has the required parameters, and those named in `also`."""
    schema = tool.parameters | {"type": "object", "required": [*_required_names(tool.parameters), *also]}
    return f"[Call {name} like this: {one_line(_sketch(schema, tool.parameters, 5), 600)}]"


def _sketch(schema: object, root: Json, depth: int) -> str:
    """Return a placeholder for a value of this schema, which may come from an MCP server and be malformed."""
    match schema if depth else None:
        case {"enum": [*choices]}:
            return " or ".join(to_json(each).decode() for each in choices[:_MAX_LISTED])
        case {"properties": dict(properties)} if isinstance(schema, dict):
            names = [name for name in dict.fromkeys(_required_names(schema)) if name in properties][: 3 * depth]
            return "{" + ", ".join(f'"{name}": {_sketch(properties[name], root, depth - 1)}' for name in names) + "}"
        case {"items": items}:
            return f"[{_sketch(items, root, depth - 1)}]"
        case {"type": str(kind)} | {"type": [str(kind), *_]}:
            return '"..."' if kind == "string" else f"<{kind}>"
        case {"anyOf": [first, *_]} | {"oneOf": [first, *_]}:
            return _sketch(first, root, depth - 1)
        case {"$ref": str(reference)} if isinstance(root.get("$defs"), dict):
            return _sketch(root["$defs"].get(reference.removeprefix("#/$defs/")), root, depth - 1)
    return "..."


def _required_names(schema: Json) -> list[str]:
    names = schema.get("required")
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []


def image_from(data: bytes) -> Image | None:
    """Return an `Image` if the bytes are a complete PNG, JPEG, GIF or WebP file. Otherwise return None."""
    for media_type, (start, mark) in _IMAGE_SIGNATURES.items():
        if data.startswith(start) and mark in data:
            return Image(media_type, base64.b64encode(data).decode())
    return None


@dataclass
class _SessionTools:
    """How one session's tools differ from the profile's."""

    lent: dict[str, dict[str, Tool]] = field(default_factory=dict)  # By the id of the row that lent them.
    filters: list[Callable[[str], bool]] = field(default_factory=list)
    unlisted: dict[str, Tool] = field(default_factory=dict)


class _Repairs(list[Callable[[ToolCall, Mapping[str, Tool]], ToolCall]]):
    """The functions that rows passed to `Tools.add_repair`."""


class Tools(Seam[Tool]):
    """Registers tools, lists them for the model, and runs calls through the `tools/call` middleware."""

    requires = ("run",)
    events = ("call",)
    guarded = ("call", "provider", "routes")
    prefixed = True
    routed = True
    may_be_empty = True

    @overload
    def tool(self, function: Function, /, *, name: str | None = None, read_only: bool = False) -> Function: ...
    @overload
    def tool(self, /, *, name: str | None = None, read_only: bool = False) -> Callable[[Function], Function]: ...
    def tool(self, function: Any = None, /, *, name: str | None = None, read_only: bool = False) -> Any:
        """Register a typed function as a tool. A sync function runs in a thread.

        The docstring becomes the tool's description. A parameter of type `Session` receives the session.
        """
        if isinstance(function, str):
            raise SeamlineError("BAD_PLUGIN", f'to name a tool, write @ctx.tools.tool(name="{function}").')

        def decorate(function: Function) -> Function:
            self.register([name or function.__name__], FunctionTool(function, read_only))
            return function

        return decorate(function) if function else decorate

    @property
    def prefix(self) -> str:
        """The prefix that the profile puts before the names of this row's tools."""
        return self.caller.prefix

    def specs(self, session: Session | None = None) -> list[ToolSpec]:
        """Return the tools for a request, sorted by name so that the order of rows cannot break a prompt cache."""
        tools = self._listed_tools(session)
        return [ToolSpec(name, tools[name].description, tools[name].parameters) for name in sorted(tools)]

    def lend(self, session: Session, tools: Mapping[str, Tool]) -> None:
        """Add tools to one open session and its subagents. They replace the tools that this row lent before."""
        lent = self._session_tools(session).lent
        lent[self.caller.id] = {self.route_name(name): tool for name, tool in tools.items()}

    def lend_unlisted(self, session: Session, tools: Mapping[str, Tool]) -> None:
        """Let one open session call tools that `specs` leaves out, for middleware that adds them to requests itself.

        `narrow` does not remove these tools, and subagents do not get them.
        """
        self._session_tools(session).unlisted |= {self.route_name(name): tool for name, tool in tools.items()}

    def narrow(self, session: Session, keeps: Callable[[str], bool]) -> None:
        """Limit one open session to the tools whose names `keeps` accepts. Its subagents are not affected."""
        self._session_tools(session).filters.append(keeps)

    def is_read_only(self, name: str) -> bool:
        return name in self.routes and self.adapter(name).read_only

    def is_concurrent(self, name: str) -> bool:
        return name in self.routes and getattr(self.adapter(name), "concurrent", False) is True

    def add_repair(self, repair: Callable[[ToolCall, Mapping[str, Tool]], ToolCall]) -> None:
        """Let `repair` correct each call of the model, before any guard. It gets the call and the session's tools."""
        self.shared(_Repairs).append(repair)
        self.mark_as_middleware()

    def repair(self, session: Session, reply: Reply) -> Reply:
        """Return the reply with its calls repaired. A loop calls this before it logs the reply."""
        if reply.finish != "tool-calls" or not self.shared(_Repairs):  # A cut reply is never repaired.
            return reply
        tools, content, has_changed = self._tools(session), list(reply.message.content), False
        for position, written in enumerate(content):
            if isinstance(written, ToolCall) and (call := self._repaired(written, tools)) is not written:
                content[position], has_changed = replace(call, id=written.id), True
                data = {"id": written.id, "name": written.name, "arguments": written.arguments}
                session.append(event_types.TOOL_REPAIRED, data)
        return replace(reply, message=replace(reply.message, content=content)) if has_changed else reply

    def unwrap(self, session: Session, call: ToolCall) -> ToolCall:
        """Return the call that `call` stands for, repaired. A loop calls this before it logs the call.

        An unlisted tool can have a method `unwrap(call, repair)`, which returns the call of another tool, or None.
        """
        unwrap = getattr(self._session_tools(session).unlisted.get(call.name), "unwrap", None)
        inner: ToolCall | None = unwrap and unwrap(call, lambda inner: self._repaired(inner, self._tools(session)))
        return replace(inner, id=call.id) if inner else call

    async def call(self, session: Session, asked: ToolCall) -> ToolResult:
        """Run a call through the middleware. A failure is returned as an error result for the model."""
        asked = self.unwrap(session, asked)  # Guards see the real tool, whatever the loop does.
        call = Call(asked.id, asked.name, {}, session)
        if asked.name not in (tools := self._tools(session)):
            message = f'There is no tool "{asked.name}". {suggest(asked.name, tools)}'
            if message.endswith("?") and len(tools) <= _MAX_LISTED:  # The guess may be wrong.
                message += f"\n[The tools are: {', '.join(sorted(tools))}.]"
            return call.result(message, is_error=True)
        if asked.input is None:
            message = "The arguments were not a complete JSON object, so the tool did not run. Send them again."
            return call.result(f"{message}\n{_show_usage(asked.name, tools[asked.name])}", is_error=True)
        # Parse again, so that middleware which edits the input cannot alter the history.
        call = Call(asked.id, asked.name, from_json(asked.arguments), session)
        token = _listeners.set([])
        try:
            result: ToolResult = await self.chain("call", self._run)(call)
            for listener in _listeners.get():
                listener(result)
        finally:
            with suppress(ValueError):  # After the event loop closes, the call is closed from another context.
                _listeners.reset(token)
        return result if result.id == asked.id else replace(result, id=asked.id)

    def on_result(self, listener: Callable[[ToolResult], None]) -> None:
        """Pass the running call's final result, after all middleware, to `listener`. Call this inside a tool."""
        _listeners.get([]).append(listener)

    def _session_tools(self, session: Session) -> _SessionTools:
        return session.memo((Tools, self.branch), _SessionTools)

    def _repaired(self, call: ToolCall, tools: Mapping[str, Tool]) -> ToolCall:
        # A call of a tool that this session may not use must not become a call of another tool.
        for repair in self.shared(_Repairs) if call.name in tools or call.name not in self.routes else ():
            call = repair(call, tools)
        return call

    def _tools(self, session: Session) -> dict[str, Tool]:
        return self._session_tools(session).unlisted | self._listed_tools(session)

    def _listed_tools(self, session: Session | None) -> dict[str, Tool]:
        tools = self.adapters
        if session is None:
            return tools
        own = self._session_tools(session)
        for owner in (own, *map(self._session_tools, session.ancestors)):
            for lent in owner.lent.values():
                tools = lent | tools
        for keeps in own.filters:
            tools = {name: tool for name, tool in tools.items() if keeps(name)}
        return tools

    async def _run(self, call: Call) -> ToolResult:
        try:
            if not (tool := self._tools(call.session).get(call.name)):  # Middleware renamed it, or it was removed.
                raise ToolError(f'There is no tool "{call.name}".')
            if call.session._has_shown_mask and not tool.read_only and SESSION_MASK in str(call.input):
                advice = "Leave it out of this call. In a file, change only the text before or after it."
                raise ToolError(f"{SESSION_MASK} stands for a key, which would be lost. {advice}")
            with call.session._waiting_for_tool(), PluginCode():
                value = await tool.run(call)
            if isinstance(value, ToolResult) and not isinstance(value.usage, Usage | None):
                raise TypeError("the usage of its result must be a seamline.llm.Usage")
            if not isinstance(value, ToolResult):
                return call.result(value)
            if value.is_error and any(name not in call.input for name in _required_names(tool.parameters)):
                return replace(value, content=(*value.content, Text(f"\n{_show_usage(call.name, tool)}")))
            return value
        except SeamlineError as error:
            return _error_result(call, error)
        except Exception as error:
            logger.debug("%s failed", call.name, exc_info=True)
            return call.result(f"{call.name} failed: {explain(error)}", is_error=True)

    def wrap(self, event: str, row: str, middleware: Callable[..., Any], next: Next) -> Next:
        async def guarded(call: Call) -> ToolResult:
            passed_on = False
            spent: Usage | None = None

            async def tracked_next(call: Call) -> ToolResult:
                nonlocal passed_on, spent
                passed_on = True
                result: ToolResult = await next(call)
                spent = spent + result.usage if spent and result.usage else spent or result.usage
                return result

            try:
                with PluginCode():
                    result = await middleware(call, tracked_next)
                if isinstance(result, ToolResult):
                    # The inner call's usage still counts if the middleware returns another result.
                    return call.result(result.content or None, is_error=result.is_error, usage=spent or result.usage)
                cause = f"it returned {type(result).__name__}, not a ToolResult"
            except (Denied, ToolError) as refusal:
                return _error_result(call, refusal, spent)
            except Exception as error:
                logger.debug("%s failed", row, exc_info=True)
                cause = explain(error)
            outcome = "The tool may have run, but its result is withheld" if passed_on else "The tool did not run"
            message = call.session._note_broken_guard(f'{outcome}: guard broken in "{row}". {cause}')
            return call.result(message, is_error=True, usage=spent)

        return guarded

    def route_name(self, route: str) -> str:
        name = super().route_name(route)
        if not _NAME.fullmatch(name):
            rule = "a letter, then up to 63 letters, digits, _ or -"
            raise SeamlineError("BAD_PLUGIN", f'"{name}" cannot name a tool. Vendors accept only {rule}.')
        return name


def _error_result(call: Call, error: SeamlineError, spent: Usage | None = None) -> ToolResult:
    if isinstance(error, Denied):
        call.session.append(event_types.TOOL_DENIED, {"id": call.id})
    return call.result(error.message, is_error=True, usage=spent)
