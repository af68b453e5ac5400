"""The driver for a program that serves the Agent Client Protocol."""

from __future__ import annotations

import asyncio
import importlib
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, ClassVar

from seamline._util import Json
from seamline._util.errors import SeamlineError
from seamline._util.extras import require_extra
from seamline._util.version import __version__
from seamline.agent_cli.acp.calls import deeds_of, is_a_question, mapping, mappings, name_of, outcome_for
from seamline.agent_cli.acp.choices import Choices
from seamline.agent_cli.acp.turn import Turn
from seamline.agent_cli.cli import Cli
from seamline.subagents import McpServer, Option, Started
from seamline.text import one_line, to_json

if TYPE_CHECKING:
    from seamline.agent_cli.acp.connection import Link

PROTOCOL_VERSION = 1
CANCEL_SECONDS = 2  # To end its turn and keep its session, before it is killed.
QUIET_SECONDS = 0.2
_NEEDS_A_LOGIN, _NO_METHOD = -32000, -32601
_STOPS = {
    "max_turn_requests": ("it has used its turns. Raise max_turns, or its own limit.", "MAX_STEPS"),
    "max_tokens": ("its reply reached the limit on tokens.", "MAX_TOKENS"),
    "refusal": ("it refused to go on.", None),
    "cancelled": ("it cancelled its own turn.", None),
}


class AcpCli(Cli):
    """Write `arguments`. The options that are not in `flags` go by the protocol, as far as the agent has them."""

    honours: ClassVar[Collection[Option]] = "model", "resume", "mcp_servers"
    capabilities: ClassVar[Json] = {}  # Each takes the place of the one that it advertises under that name.
    invents_sessions: ClassVar[bool] = False  # It takes any id for a session, so only a history shows that one is.

    session_id: str | None = None

    async def arguments(self) -> Sequence[str]:
        """Those that make it serve. `option_flags` are added to these."""
        return ()

    async def environment(self) -> Mapping[str, str]:
        """More variables for it."""
        return {}

    async def call(self, method: str, **params: Any) -> Json:
        """The result of a request. All of the driver's own go through here."""
        from seamline.agent_cli.acp.connection import Rejected

        try:
            result = await self._link.call(method, params)
        except Rejected as rejected:
            raise self.rejection(method, rejected.error) from rejected
        except ConnectionError:
            raise self.failure(await self._link.program.ending()) from None
        self._choices.note(result)
        return result

    async def prompt(self) -> Json:
        """Hand it the task, and return the result of that request, which the driver then judges."""
        # Agents take a leading slash for a command of their own, and some of those turn their checks off.
        text = f"Task: {self.job.task}" if self.job.task.lstrip().startswith("/") else self.job.task
        self._turn.is_live, result = True, {}
        request = asyncio.create_task(
            self.call("session/prompt", sessionId=self.session_id, prompt=[{"type": "text", "text": text}])
        )
        try:
            result = await asyncio.shield(request)
        except asyncio.CancelledError:
            with suppress(Exception):
                async with asyncio.timeout(CANCEL_SECONDS):
                    await self._link.cancel(str(self.session_id))
                    result = await request
            raise
        finally:
            request.cancel()
            await asyncio.gather(request, return_exceptions=True)
            self._turn.end(result)
        return result

    def tool_call(self, call: Json) -> Json:
        """All that it has said of one call so far, as the schema would have it. Called again as more comes.

        Rules judge `rawInput["command"]` if the `kind` is "execute", and the paths if it is a kind on files.
        """
        return call

    def rejection(self, method: str, error: Json) -> SeamlineError:
        """The failure that a JSON-RPC error stands for."""
        code, message, data = error["code"], error["message"], error["data"]
        detail = next(filter(None, map(mapping(data).get, ("details", "message", "error"))), data) or ""
        detail = detail if isinstance(detail, str) else to_json(detail).decode()
        words = message if detail in message else f"{message.rstrip('.')}: {detail}"
        if code in range(400, 600):
            words += f" (status {code})"
        how = "failed" if method == "session/prompt" else f"refused {method}"
        return self.failure(f"{self.job.agent} {how}: {words}", "AUTH" if code == _NEEDS_A_LOGIN else None)

    @classmethod
    def obstacle(cls) -> str | None:
        try:
            require_extra("acp", "acp")
        except SeamlineError as error:
            return error.message
        return None

    async def drive(self) -> str | None:
        async with self._connected():
            await self._open()
            await self._choose_model()
            await self._choose_level()
            await self._name_thread()
            reason = str((await self.prompt()).get("stopReason") or "end_turn")
        if reason != "end_turn":
            words, code = _STOPS.get(reason, (f'it stopped for the reason "{reason}".', None))
            raise self.failure(f"{self.job.agent} failed: {words}", code)
        if not self._turn.answer:
            cause = "It was not allowed what it needed." if self.job.refused else "--debug shows what else it said."
            raise self.failure(f"{self.job.agent} ended its turn with no answer. {cause}")
        return self._turn.answer

    async def models(self) -> Sequence[str] | None:
        async with self._connected():
            await self._open()
        choice = self._choices.model
        return list(choice.names) if choice and choice.names else None

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[None]:
        self._turn, self._choices = Turn(self.job, self.tool_call), Choices()
        async with self.started([*await self.arguments(), *self.option_flags()], await self.environment()) as program:
            # In a thread, while the program starts and other sessions go on.
            module = await asyncio.to_thread(importlib.import_module, "seamline.agent_cli.acp.connection")
            self.job.touch()
            self._link: Link = module.Link(program, self._hear, self._decide)
            async with aclosing(self._link):
                client = {"name": "seamline", "version": __version__}
                # With no capabilities, it works on files and runs commands by itself, in the world where it is.
                greeting = await self.call(
                    "initialize", protocolVersion=PROTOCOL_VERSION, clientInfo=client, clientCapabilities={}
                )
                if isinstance(version := greeting.get("protocolVersion"), int) and version > PROTOCOL_VERSION:
                    message = f"{self.job.agent} speaks only version {version} of ACP, and Seamline {PROTOCOL_VERSION}."
                    raise self.failure(message, "PROTOCOL")
                self._capabilities = mapping(greeting.get("agentCapabilities")) | self.capabilities
                yield

    def _has(self, group: str, name: str) -> bool:
        return mapping(self._capabilities.get(group)).get(name) not in (None, False)

    def _wanted(self, option: Option) -> Any:
        """Its value, unless a flag has carried that."""
        return None if option in self.flags else getattr(self.options, option)

    async def _open(self) -> None:
        params: Json = {"cwd": self.cwd, "mcpServers": self._servers()}
        if (system := self._wanted("system")) and self._has("sessionCapabilities", "systemPrompt"):
            params["systemPrompt"] = {"mode": "append", "content": [{"type": "text", "text": system}]}
        elif system:
            self.job.ignore("system", "it takes no system prompt over ACP")
        if earlier := self._wanted("resume"):
            await self._resume(earlier, params)
        elif isinstance(new := (await self.call("session/new", **params)).get("sessionId"), str):
            self.session_id = new
        else:
            raise self.failure(f"{self.job.agent} opened a session, and gave it no id.", "PROTOCOL")
        if self.job.task:
            self.job.emit(Started(self.session_id))

    async def _resume(self, id: str, params: Json) -> None:
        can_resume = self._has("sessionCapabilities", "resume") and not self.invents_sessions
        if not (can_resume or self._capabilities.get("loadSession")):  # The task is no use without its start.
            raise self.failure(f"{self.job.agent} cannot resume a session. Give it the whole task.", "UNSUPPORTED")
        self.session_id = id
        opened = await self.call("session/resume" if can_resume else "session/load", sessionId=id, **params)
        if not (can_resume or self.invents_sessions):
            heard = None
            while heard != self._turn.replayed:  # Some reply first, and repeat the history then.
                heard = self._turn.replayed
                await asyncio.sleep(QUIET_SECONDS)
        if (opened.get("sessionId") or id) != id or (self.invents_sessions and not self._turn.replayed):
            raise self.failure(f'{self.job.agent} has no session "{one_line(id)}". Check the id, and the folder.')

    def _servers(self) -> list[Json]:
        servers = self.options.mcp_servers
        remote = [name for name in servers if servers[name].url and not self._has("mcpCapabilities", "http")]
        if remote:
            self.job.ignore("mcp_servers", f"it reaches none over HTTP, so it lacks {', '.join(remote)}")
        return [{"name": name, **_server(server)} for name, server in servers.items() if name not in remote]

    async def _choose_model(self) -> None:
        wanted, choice = self._wanted("model"), self._choices.model
        model = choice.current if choice else None
        if wanted and not choice:
            self.job.ignore("model", "it offers no choice of models")
        elif wanted and choice:
            value = choice.value_of(wanted) or wanted  # Its list may be partial.
            if value != model and await self._set("model", choice.id, value):
                model = now.current if choice.id and (now := self._choices.model) else value
                if model == choice.current:
                    self.job.ignore("model", f'it has kept "{model}"')
        self.job.emit(Started(model=model))

    async def _choose_level(self) -> None:
        level = self.level
        if not (level and self._wanted("thinking")):
            return
        words = ("off", "none") if level == "off" else (level,)
        if not (choice := self._choices.thinking):
            self.job.ignore("thinking", "it offers no thinking levels for this model")
        elif value := choice.value_of(*words):
            await self._set("thinking", choice.id, value)
        else:
            self.job.ignore("thinking", f'this model has no level "{level}", only {", ".join(choice.names)}')

    async def _name_thread(self) -> None:
        if (title := self._wanted("thread_name")) and self._has("sessionCapabilities", "title"):
            await self._ask_for("thread_name", "session/set_title", title=title)
        elif title:
            self.job.ignore("thread_name", "it takes no title over ACP")

    async def _set(self, option: Option, id: str | None, value: str) -> bool:
        if id:
            return await self._ask_for(option, "session/set_config_option", configId=id, value=value)
        return await self._ask_for(option, "session/set_model", modelId=value)

    async def _ask_for(self, option: Option, method: str, **params: Any) -> bool:
        """False if it has no such method after all. A value that it refuses fails the task."""
        try:
            await self.call(method, sessionId=self.session_id, **params)
        except SeamlineError as error:
            if mapping(getattr(error.__cause__, "error", None)).get("code") != _NO_METHOD:
                raise
            self.job.ignore(option, f"it has no {method}")
            return False
        return True

    def _hear(self, params: Json) -> None:
        if self.session_id and params.get("sessionId", self.session_id) != self.session_id:
            return  # That of a subagent of its own.
        update = mapping(params.get("update"))
        self._choices.note(update)
        self._turn.hear(update)
        if self._turn.is_live and "configOptions" in update and (choice := self._choices.model):
            self.job.emit(Started(model=choice.current))

    async def _decide(self, params: Json) -> Json | None:
        """An "always" would outlast this task, and keep later deeds from the policy. None is no answer."""
        options, asked = mappings(params.get("options")), mapping(params.get("toolCall"))
        is_its_own = params.get("sessionId", self.session_id) == self.session_id
        call = self._turn.tools.asked_about(asked) if is_its_own else self.tool_call(asked)
        yes, no = outcome_for("allow_once", options), outcome_for("reject_once", options)
        if is_a_question(call, options):
            return no
        if not yes:
            self.job.note_refusal(f"tool {name_of(call)}, which it would only have allowed for good")
        elif await self._is_allowed(call):
            return yes
        return no or {"outcome": "cancelled"}

    async def _is_allowed(self, call: Json) -> bool:
        for deed in deeds_of(call):
            if await self.refusal(*deed):
                return False
        return True


def _server(server: McpServer) -> Json:
    pairs = [{"name": name, "value": value} for name, value in (server.env | server.headers).items()]
    if server.url:
        return {"type": "http", "url": server.url, "headers": pairs}
    return {"command": server.command, "args": server.args, "env": pairs}
