import logging
import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, TypeVar, overload

from seamline.errors import SeamlineError, explain, suggest
from seamline.kernel.registry import Entry, Seam
from seamline.llm import ToolCall, ToolResult, ToolSpec, Usage
from seamline.sessions import Denied, Session
from seamline.text import from_json
from seamline.tools.function import FunctionTool
from seamline.tools.tool import Call, Tool, ToolError

Function = TypeVar("Function", bound=Callable[..., Any])
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")


class Tools(Seam[Tool]):
    requires = ("run",)
    events = ("call",)
    routed = True
    may_be_empty = True

    @overload
    def tool(self, function: Function, /, *, name: str | None = None, read_only: bool = False) -> Function: ...
    @overload
    def tool(self, /, *, name: str | None = None, read_only: bool = False) -> Callable[[Function], Function]: ...
    def tool(self, function: Any = None, /, *, name: str | None = None, read_only: bool = False) -> Any:
        """Make a tool of a typed function. A plain one runs in a thread. A `Session` parameter gets the session."""

        if isinstance(function, str):
            raise SeamlineError("BAD_PLUGIN", f'to name a tool, write @ctx.tools.tool(name="{function}").')

        def decorate(function: Function) -> Function:
            self.register([name or function.__name__], FunctionTool(function, read_only))
            return function

        return decorate(function) if function else decorate

    @property
    def prefix(self) -> str:
        """What the profile puts before the names of this row's tools."""
        return self._row.full_prefix

    def specs(self) -> list[ToolSpec]:
        """Sorted, so that the order of rows or of discovery cannot spoil a prompt cache."""
        tools = {name: self.adapter(name) for name in sorted(self.routes)}
        return [ToolSpec(name, tool.description, tool.parameters) for name, tool in tools.items()]

    def is_read_only(self, name: str) -> bool:
        return name in self._registry.routes and self.adapter(name).read_only

    async def call(self, session: Session, asked: ToolCall) -> ToolResult:
        """Run a call through the middleware. Whatever goes wrong is a result that the model reads."""
        call = Call(asked.id, asked.name, {}, session)
        if asked.name not in self._registry.routes:
            return call.result(f'There is no tool "{asked.name}". {suggest(asked.name, self.routes)}', is_error=True)
        if asked.input is None:
            message = "The arguments were not a complete JSON object, so the tool did not run. Send them again."
            return call.result(message, is_error=True)
        # Parsed afresh, so that middleware which edits the input cannot alter the history.
        result: ToolResult = await self.chain("call", self._run)(replace(call, input=from_json(asked.arguments)))
        return result if result.id == asked.id else replace(result, id=asked.id)

    async def _run(self, call: Call) -> ToolResult:
        try:
            value = await self.adapter(call.name).run(call)
            if isinstance(value, ToolResult) and not isinstance(value.usage, Usage | None):
                raise TypeError("the usage of its result must be a seamline.llm.Usage")
            return value if isinstance(value, ToolResult) else call.result(value)
        except SeamlineError as error:
            return _failure(call, error)
        except (Exception, SystemExit) as error:
            logging.getLogger("seamline").debug("%s failed", call.name, exc_info=True)
            return call.result(f"{call.name} failed: {explain(error)}", is_error=True)

    def _link(self, middleware: Entry, next: Callable[[Call], Awaitable[ToolResult]]) -> Callable[[Call], Any]:
        async def guarded(call: Call) -> ToolResult:
            passed_on = False
            spent: Usage | None = None

            async def noting(call: Call) -> ToolResult:
                nonlocal passed_on, spent
                passed_on = True
                result = await next(call)
                spent = spent + result.usage if spent and result.usage else spent or result.usage
                return result

            try:
                if isinstance(result := await middleware.value(call, noting), ToolResult):
                    # What was spent beneath still counts if the middleware gives a result of its own.
                    return call.result(result.content or None, is_error=result.is_error, usage=spent or result.usage)
                cause = f"it returned {type(result).__name__}, not a ToolResult"
            except (Denied, ToolError) as refusal:
                return _failure(call, refusal, spent)
            except Exception as error:
                logging.getLogger("seamline").debug("%s failed", middleware.row.id, exc_info=True)
                cause = explain(error)
            outcome = "The tool may have run, but its result is withheld" if passed_on else "The tool did not run"
            return call.result(f'{outcome}: guard broken in "{middleware.row.id}". {cause}', is_error=True, usage=spent)

        return guarded

    def _route_name(self, route: str) -> str:
        name = self.prefix + route
        if not _NAME.fullmatch(name):
            rule = "a letter, then up to 63 letters, digits, _ or -"
            raise SeamlineError("BAD_PLUGIN", f'"{name}" cannot name a tool. Vendors take only {rule}.')
        return name


def _failure(call: Call, error: SeamlineError, spent: Usage | None = None) -> ToolResult:
    if isinstance(error, Denied):
        call.session.append("tool/denied", {"id": call.id})
    return call.result(error.message, is_error=True, usage=spent)
