"""Switches a model that cannot call tools by itself to replies that a JSON schema constrains to one call."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from typing import TYPE_CHECKING

from pydantic import Field

from seamline import Context, PluginConfig, hookimpl
from seamline._util import Json, event_types, logger
from seamline.agent import Step, Turn
from seamline.fs import Fs, Write
from seamline.llm import LlmError, Reply, Request, ToolResult
from seamline.tools import Call, ToolError
from seamline_plugins._shared.observations import observe
from seamline_plugins._shared.served_model import served_model
from seamline_plugins._shared.window import drop_last_reply
from seamline_plugins.agent.constrained_calls import memory, signs
from seamline_plugins.agent.constrained_calls.progress import REFUSED, Progress
from seamline_plugins.agent.constrained_calls.signs import BAD_CALL, BAD_SYNTAX, BLIND_EDIT, NO_TOOLS, TEXT_CALL, Sign

if TYPE_CHECKING:
    from seamline_plugins.agent.constrained_calls.steps import ConstrainedTurn

inject = ["agent", "llm", "tools"]

EVENT, FORMAT = "model/constrained", 1
SMALL_MODEL_PARAMETERS = 10e9
REMEMBERED, SETTING = "remembered", "setting"

NextStep = Callable[[Step], Awaitable[Reply]]
Confirm = Callable[[], Awaitable[object]]


class Config(PluginConfig):
    always: list[str] = Field([], description="Models that are constrained from the start, as ROUTE/ID with any *.")
    never: list[str] = Field([], description="Models that are never constrained. This wins over always.")
    remember_days: int = Field(30, ge=0, description="How long new sessions remember a switch. 0 stores nothing.")


class _Mode:
    """How one session treats one model."""

    def __init__(self, is_on: bool = False, may_switch: bool = True) -> None:
        self.is_on = is_on
        self.may_switch = may_switch
        self.is_on_trial = False  # Until a constrained step works, the session can return to ordinary calls.
        self.sign: Sign | None = None  # The sign in the latest reply.


class _SessionState:
    def __init__(self) -> None:
        self.modes: dict[str, _Mode] = {}  # By ROUTE/ID.
        self.turn: ConstrainedTurn | None = None
        self.steered_turn = 0  # The last turn in which the user sent a second message.
        self.is_constrained = False  # Whether the running step is constrained.
        self.ordinary_step: tuple[Step, _Mode] | None = None  # The running step, if a call in it may cause a switch.
        self.call: Call | None = None  # The latest call of the running step. Calls that write run one at a time.
        self.refused_call = ""  # The id of the call that has caused a switch in the running step.
        self.originals: dict[str, str] = {}  # The text of files before the running step changed them, by path.


class ConstrainedCalls:
    def __init__(self, ctx: Context, config: Config) -> None:
        self.ctx = ctx
        self.config = config

    async def step(self, step: Step, next: NextStep) -> Reply:
        if not step.template.tools:
            return await next(step)
        state, name = step.session.memo(self, _SessionState), _full_name(step.template)
        state.call, state.refused_call, state.originals = None, "", {}
        mode = state.modes.get(name) or state.modes.setdefault(name, await self._first_mode(step))
        if mode.is_on:
            return await self._constrained_step(step, next, mode)
        if not mode.may_switch:
            return await next(step)
        try:
            reply = await self._ordinary_step(step, next, mode)
        except LlmError as error:
            if not await self._switch_on(step, mode, signs.sign_of_error(error)):
                raise
            return await self._constrained_step(step, next, mode)
        if not (mode.is_on or await self._switch_on(step, mode, signs.find_sign(reply, step, self.ctx.tools))):
            return reply
        if not reply.message.tool_calls or self._was_refused_before_any_change(step, reply, state):
            drop_last_reply(step.session, "constrained")  # The model would imitate it.
        return replace(reply, finish="tool-calls")  # This makes the loop take another step.

    def _was_refused_before_any_change(self, step: Step, reply: Reply, state: _SessionState) -> bool:
        """Return whether the reply was refused whole, before any change. Later, a refusal shows what is undone."""
        is_refused = reply.message.tool_calls[0].id == state.refused_call
        return is_refused and not Progress(step.session.history, self.ctx.tools).changes

    async def _ordinary_step(self, step: Step, next: NextStep, mode: _Mode) -> Reply:
        state = step.session.memo(self, _SessionState)
        state.ordinary_step = step, mode
        try:
            return await next(step)
        finally:
            state.ordinary_step = None

    async def _first_mode(self, step: Step) -> _Mode:
        name, config = _full_name(step.template), self.config
        if any(fnmatchcase(name, pattern) for pattern in config.never):
            return _Mode(may_switch=False)
        logged = [each for each in step.session.history.recall(EVENT) if each.get("model") == name]
        if logged and logged[-1].get("on") and logged[-1].get("reason") != SETTING:
            return _Mode(is_on=True)
        if any(fnmatchcase(name, pattern) for pattern in config.always):
            _log(step, True, SETTING)
            return _Mode(is_on=True)

        async def look() -> Json | None:
            return {"model": name} if memory.has(self._key(step.template), config.remember_days) else None

        mode = _Mode()
        if await observe(step.session, "remembered-model", look):
            logger.info(
                "%s uses constrained calls, as it needed to before. To stop that, set %s.never.", name, self.ctx.id
            )
            _log(step, True, REMEMBERED)
            mode.is_on = mode.is_on_trial = True
        return mode

    async def _switch_on(
        self, step: Step, mode: _Mode, sign: Sign | None, subject: str = "", confirm: Confirm | None = None
    ) -> bool:
        """Switch at any sign from a small model. Another model may slip, so it must botch two calls in a row.

        `confirm` looks at the files, so it runs only for a model that would be switched.
        """
        previous, mode.sign = mode.sign, sign
        if not sign:
            return False
        is_certain = sign is NO_TOOLS or {sign, previous} <= {TEXT_CALL, BAD_CALL}

        async def look() -> Json | None:
            found = await self._look(step, is_certain)
            return found if found and (not confirm or await confirm()) else None

        if not await observe(step.session, f"switch-at-step-{step.number}" + f"-for-{subject}" * bool(subject), look):
            return False
        logger.warning("%s %s, so its calls are now constrained.", _full_name(step.template), sign.description)
        _log(step, True, sign.reason)
        mode.is_on = mode.is_on_trial = True
        return True

    async def _look(self, step: Step, is_certain: bool) -> Json | None:
        request, llm = step.template, self.ctx.llm
        if "schema" not in llm.capabilities(request.route, request.model).options:
            return None
        price = llm.model(request.route, request.model).cost
        is_vendors = bool(price and price.output)  # A vendor's model has its calls set up, unless it has none.
        served = None if is_vendors else await served_model(llm, request)
        parameters = (served and served.parameters) or _parameters_in_name(request.model)
        is_small = bool(parameters and parameters <= SMALL_MODEL_PARAMETERS)
        return {"parameters": parameters} if is_small or (is_certain and not is_vendors) else None

    async def _constrained_step(self, step: Step, next: NextStep, mode: _Mode) -> Reply:
        try:
            reply = await self._take_step(step, next)
        except LlmError as error:
            if not (mode.is_on_trial and error.code in ("UNSUPPORTED", "BAD_REQUEST")):
                raise
            logger.warning("The server cannot constrain calls, so ordinary calls are used. %s", error.message)
            _log(step, False, "refused")
            mode.is_on = mode.may_switch = False
            await self._remember(step, False)
            return await next(step)
        if mode.is_on_trial and reply.message.source and reply.message.source.protocol != "middleware":
            mode.is_on_trial = False
            if mode.sign and mode.sign.is_sure:
                await self._remember(step, True)
        return reply

    async def _take_step(self, step: Step, next: NextStep) -> Reply:
        from seamline_plugins.agent.constrained_calls.steps import ConstrainedTurn

        state = step.session.memo(self, _SessionState)
        if not state.turn or state.turn.number != step.session.history.turn:
            state.turn = ConstrainedTurn(self.ctx, step)
        state.is_constrained = True
        try:
            return await state.turn.take_step(step, next, is_steered=state.steered_turn == state.turn.number)
        finally:
            state.is_constrained = False

    async def note_steering(self, turn: Turn, next: Callable[[Turn], Awaitable[None]]) -> None:
        await next(turn)
        turn.session.memo(self, _SessionState).steered_turn = turn.session.history.turn

    async def check_call(self, call: Call, next: Callable[[Call], Awaitable[ToolResult]]) -> ToolResult:
        """Refuse a blind edit, a change that loses lines, and the calls that follow a switch in the same reply."""
        state = call.session.memo(self, _SessionState)
        state.call = call
        if state.ordinary_step and state.refused_call:
            return call.result(f"{REFUSED} An earlier call was refused.", is_error=True)
        if state.ordinary_step and (path := signs.find_blind_edit(call)):
            step, mode = state.ordinary_step
            if await self._switch_on(step, mode, BLIND_EDIT, path, partial(self._exists, step, path)):
                state.refused_call = call.id
                return call.result(f"{REFUSED} Read a file before you change it.", is_error=True)
        if state.is_constrained and call.name in ("edit", "write") and (fs := self._fs()):
            from seamline_plugins.agent.constrained_calls.files import explain_loss

            if loss := await explain_loss(fs, call):
                return call.result(loss, is_error=True)
        return await next(call)

    async def check_syntax(self, write: Write, next: Callable[[Write], Awaitable[None]]) -> None:
        """Refuse a change that breaks a file's syntax. Here the change is approved, and its exact outcome is known."""
        state = write.session.memo(self, _SessionState)
        if not (state.call and state.call.name in ("edit", "write") and (fs := self._fs())):
            return await next(write)
        from seamline_plugins.agent.constrained_calls.files import explain_bad_syntax

        call, explain = state.call, partial(explain_bad_syntax, fs, self.ctx.tools, state.call, write, state.originals)
        if state.ordinary_step and await self._switch_on(*state.ordinary_step, BAD_SYNTAX, f"call-{call.id}", explain):
            state.refused_call = call.id
        if (state.is_constrained or state.refused_call == call.id) and (problem := await explain()):
            raise ToolError(f"{REFUSED} {problem}")
        return await next(write)

    async def _exists(self, step: Step, path: str) -> bool:
        from seamline_plugins.agent.constrained_calls.files import exists

        return bool((fs := self._fs()) and await exists(fs, step.session, path))

    def _fs(self) -> Fs | None:
        fs: Fs | None = self.ctx.service("fs", self.ctx.tools.branch)  # A profile need not have files.
        return fs

    async def _remember(self, step: Step, is_on: bool) -> None:
        if self.config.remember_days and not step.session.history.recall(event_types.REPLAY_TURN):
            await memory.save(self._key(step.template), is_on)

    def _key(self, request: Request) -> memory.Key:
        return memory.Key(self.ctx.llm.describe(request.route).base_url or request.route, request.model)


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    constrained = ConstrainedCalls(ctx, config)
    ctx.on("agent/step", constrained.step)
    ctx.on("agent/steer", constrained.note_steering)
    ctx.on("tools/call", constrained.check_call)
    ctx.on("fs/write", constrained.check_syntax)


def _full_name(request: Request) -> str:
    return f"{request.route}/{request.model}"


def _parameters_in_name(id: str) -> float | None:
    """Read a size such as the 1.7B of SmolLM2-1.7B. In 8x7b and 30b-a3b, the small number is not the model's size."""
    sizes = re.findall(r"(?i)(?<![a-z\d.])(\d{1,4}(?:\.\d{1,2})?)([bm])(?![a-z\d])", id)
    return max((float(number) * 1e9 for number, unit in sizes if unit in "bB"), default=None) or max(
        (float(number) * 1e6 for number, _ in sizes if float(number) >= 100), default=None
    )


def _log(step: Step, is_on: bool, reason: str) -> None:
    step.session.append(EVENT, {"format": FORMAT, "model": _full_name(step.template), "on": is_on, "reason": reason})
