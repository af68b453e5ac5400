"""Defines `ctx.tools`."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, overload

from seamline._kernel.registry import Next, Seam
from seamline._util import logger
from seamline._util.errors import PluginCode, SeamlineError, explain, suggest
from seamline._util.events import EventType
from seamline._util.secrets import SESSION_MASK
from seamline.llm import ToolCall, ToolResult, ToolSpec, Usage
from seamline.sessions import Denied, Session
from seamline.text import from_json
from seamline.tools.tool import Call, FunctionTool, Tool, ToolError

Function = TypeVar("Function", bound=Callable[..., Any])
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")
_listeners: ContextVar[list[Callable[[ToolResult], None]]] = ContextVar("listeners")  # Of the running call.


@dataclass
class _SessionTools:
    """How one session's tools differ from the profile's."""

    lent: dict[str, dict[str, Tool]] = field(default_factory=dict)
    filters: list[Callable[[str], bool]] = field(default_factory=list)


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
        tools = self._tools(session)
        return [ToolSpec(name, tools[name].description, tools[name].parameters) for name in sorted(tools)]

    def lend(self, session: Session, tools: Mapping[str, Tool]) -> None:
        """Add tools to one open session and its subagents. They replace the tools that this row lent before."""
        self._session_tools(session).lent[self.caller.id] = {
            self.route_name(name): tool for name, tool in tools.items()
        }

    def narrow(self, session: Session, keeps: Callable[[str], bool]) -> None:
        """Limit one open session to the tools whose names `keeps` accepts. Its subagents are not affected."""
        self._session_tools(session).filters.append(keeps)

    def is_read_only(self, name: str) -> bool:
        return name in self.routes and self.adapter(name).read_only

    def is_concurrent(self, name: str) -> bool:
        return name in self.routes and getattr(self.adapter(name), "concurrent", False) is True

    async def call(self, session: Session, asked: ToolCall) -> ToolResult:
        """Run a call through the middleware. A failure is not raised, but returned as a result for the model."""
        call = Call(asked.id, asked.name, {}, session)
        if asked.name not in (tools := self._tools(session)):
            return call.result(f'There is no tool "{asked.name}". {suggest(asked.name, tools)}', is_error=True)
        if asked.input is None:
            message = "The arguments were not a complete JSON object, so the tool did not run. Send them again."
            return call.result(message, is_error=True)
        # Parse again, so that middleware which edits the input cannot alter the history.
        call = replace(call, input=from_json(asked.arguments))
        token = _listeners.set([])
        try:
            result: ToolResult = await self.chain("call", self._run)(call)
            for listener in _listeners.get():
                listener(result)
        finally:
            with suppress(ValueError):  # The event loop has gone, and the call is closed from another context.
                _listeners.reset(token)
        return result if result.id == asked.id else replace(result, id=asked.id)

    def on_result(self, listener: Callable[[ToolResult], None]) -> None:
        """From a running tool: call `listener` with the result that the model will read, after all middleware."""
        _listeners.get([]).append(listener)

    def _session_tools(self, session: Session) -> _SessionTools:
        return session.memo((Tools, self.branch), _SessionTools)

    def _tools(self, session: Session | None) -> dict[str, Tool]:
        tools = self.adapters
        if session is None:
            return tools
        for holder in (session, *session.ancestors):
            for lent in self._session_tools(holder).lent.values():
                tools = lent | tools
        for keeps in self._session_tools(session).filters:
            tools = {name: tool for name, tool in tools.items() if keeps(name)}
        return tools

    async def _run(self, call: Call) -> ToolResult:
        try:
            if not (tool := self._tools(call.session).get(call.name)):  # It was renamed by middleware, or removed.
                raise ToolError(f'There is no tool "{call.name}".')
            if call.session._has_shown_mask and not tool.read_only and SESSION_MASK in str(call.input):
                advice = "Leave it out of this call. In a file, change only the text before or after it."
                raise ToolError(f"{SESSION_MASK} stands for a key, which would be lost. {advice}")
            with call.session._waiting_for_tool(), PluginCode():
                value = await tool.run(call)
            if isinstance(value, ToolResult) and not isinstance(value.usage, Usage | None):
                raise TypeError("the usage of its result must be a seamline.llm.Usage")
            return value if isinstance(value, ToolResult) else call.result(value)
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
            return call.result(f'{outcome}: guard broken in "{row}". {cause}', is_error=True, usage=spent)

        return guarded

    def route_name(self, route: str) -> str:
        name = super().route_name(route)
        if not _NAME.fullmatch(name):
            rule = "a letter, then up to 63 letters, digits, _ or -"
            raise SeamlineError("BAD_PLUGIN", f'"{name}" cannot name a tool. Vendors take only {rule}.')
        return name


def _error_result(call: Call, error: SeamlineError, spent: Usage | None = None) -> ToolResult:
    if isinstance(error, Denied):
        call.session.append(EventType.TOOL_DENIED, {"id": call.id})
    return call.result(error.message, is_error=True, usage=spent)
