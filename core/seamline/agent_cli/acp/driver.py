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
from seamline.agent_cli.acp import calls
from seamline.agent_cli.acp.calls import as_dict, as_dicts
from seamline.agent_cli.acp.choices import Choices
from seamline.agent_cli.acp.turn import Turn
from seamline.agent_cli.cli import Cli
from seamline.subagents import McpServer, Option, Started
from seamline.text import one_line, to_json

if TYPE_CHECKING:
    from seamline.agent_cli.acp.connection import AcpConnection

PROTOCOL_VERSION = 1
CANCEL_SECONDS = 2  # How long a cancelled agent gets to end its turn and save its session.
QUIET_SECONDS = 0.2  # A replay of history is over after this long without an update.
_AUTH_REQUIRED, _METHOD_NOT_FOUND = -32000, -32601
_CANCELLED = {"outcome": "cancelled"}
_STOP_ERRORS = {
    "max_turn_requests": ("it has used its turns. Raise max_turns, or its own limit.", "MAX_STEPS"),
    "max_tokens": ("its reply reached the limit on tokens.", "MAX_TOKENS"),
    "refusal": ("it refused to go on.", None),
    "cancelled": ("it cancelled its own turn.", None),
}


class AcpCli(Cli):
    """A driver for ACP. Implement `arguments`. Options that are not in `flags` are sent through the protocol."""

    honours: ClassVar[Collection[Option]] = "model", "resume", "mcp_servers"
    capabilities: ClassVar[Json] = {}  # Overrides the capabilities that the agent advertises, key by key.
    invents_sessions: ClassVar[bool] = False  # Whether it accepts unknown ids. If so, a resume must replay history.

    session_id: str | None = None

    async def arguments(self) -> Sequence[str]:
        """Return the arguments that make the program serve ACP. The driver appends `option_flags()`."""
        return ()

    async def environment(self) -> Mapping[str, str]:
        """Return extra environment variables for the program."""
        return {}

    async def call(self, method: str, **params: Any) -> Json:
        """Send a request, and return its result. Override this to change any request that the driver makes."""
        from seamline.agent_cli.acp.connection import RpcError

        try:
            result = await self._connection.call(method, params)
        except RpcError as cause:
            raise self.rejection(method, cause.error) from cause
        except ConnectionError:
            raise self.failure(await self._connection.program.ending()) from None
        self._choices.update(result)
        return result

    async def prompt(self) -> Json:
        """Send the task, and return the result of `session/prompt`. The driver then checks its `stopReason`."""
        # Agents read a leading slash as a command, and some commands turn their permission checks off.
        text = f"Task: {self.job.task}" if self.job.task.lstrip().startswith("/") else self.job.task
        self._turn.is_running, result = True, {}
        request = asyncio.create_task(
            self.call("session/prompt", sessionId=self.session_id, prompt=[{"type": "text", "text": text}])
        )
        try:
            result = await asyncio.shield(request)
        except asyncio.CancelledError:
            with suppress(Exception):
                async with asyncio.timeout(CANCEL_SECONDS):
                    await self._connection.cancel(str(self.session_id))
                    result = await request
            raise
        finally:
            request.cancel()
            await asyncio.gather(request, return_exceptions=True)
            self._turn.end(result)
        return result

    def tool_call(self, call: Json) -> Json:
        """Return a tool call in the form of ACP's schema. Override this for an agent that uses another form.

        `call` is all that the agent has sent so far, and the driver calls again after each update. Approval rules check
        `rawInput["command"]` if the `kind` is "execute", and the paths if the `kind` is a file operation.
        """
        return call

    def rejection(self, method: str, error: Json) -> SeamlineError:
        """Convert a JSON-RPC error to the error that fails the task."""
        code, message, data = error["code"], error["message"], error["data"]
        detail = next(filter(None, map(as_dict(data).get, ("details", "message", "error"))), data) or ""
        detail = detail if isinstance(detail, str) else to_json(detail).decode()
        text = message if detail in message else f"{message.rstrip('.')}: {detail}"
        if code in range(400, 600):
            text += f" (status {code})"
        how = "failed" if method == "session/prompt" else f"refused {method}"
        return self.failure(f"{self.job.agent} {how}: {text}", "AUTH" if code == _AUTH_REQUIRED else None)

    @classmethod
    def obstacle(cls) -> str | None:
        try:
            require_extra("acp", "acp")
        except SeamlineError as error:
            return error.message
        return None

    async def drive(self) -> str | None:
        async with self._connect():
            await self._open_session()
            await self._choose_model()
            await self._choose_level()
            await self._name_thread()
            reason = str((await self.prompt()).get("stopReason") or "end_turn")
        if reason != "end_turn":
            text, code = _STOP_ERRORS.get(reason, (f'it stopped for the reason "{reason}".', None))
            raise self.failure(f"{self.job.agent} failed: {text}", code)
        if not self._turn.answer:
            cause = "It was not allowed what it needed." if self.job.refused else "--debug shows what else it said."
            raise self.failure(f"{self.job.agent} ended its turn with no answer. {cause}")
        return self._turn.answer

    async def models(self) -> Sequence[str] | None:
        async with self._connect():
            await self._open_session()
        choice = self._choices.model
        return list(choice.names) if choice and choice.names else None

    @asynccontextmanager
    async def _connect(self) -> AsyncIterator[None]:
        self._turn, self._choices = Turn(self.job, self.tool_call), Choices()
        async with self.started([*await self.arguments(), *self.option_flags()], await self.environment()) as program:
            # Import in a thread, so that other sessions can run while the program starts.
            module = await asyncio.to_thread(importlib.import_module, "seamline.agent_cli.acp.connection")
            self.job.touch()
            self._connection: AcpConnection = module.AcpConnection(program, self._on_update, self._on_permission)
            async with aclosing(self._connection):
                client = {"name": "seamline", "version": __version__}
                # With no client capabilities, the agent uses files and runs commands itself, in its own world.
                response = await self.call(
                    "initialize", protocolVersion=PROTOCOL_VERSION, clientInfo=client, clientCapabilities={}
                )
                if isinstance(version := response.get("protocolVersion"), int) and version > PROTOCOL_VERSION:
                    message = f"{self.job.agent} speaks only version {version} of ACP, and Seamline {PROTOCOL_VERSION}."
                    raise self.failure(message, "PROTOCOL")
                self._capabilities = as_dict(response.get("agentCapabilities")) | self.capabilities
                yield

    def _has_capability(self, group: str, name: str) -> bool:
        return as_dict(self._capabilities.get(group)).get(name) not in (None, False)

    def _protocol_option(self, option: Option) -> Any:
        """Return the option's value, or None if the option is passed as a flag."""
        return None if option in self.flags else getattr(self.options, option)

    async def _open_session(self) -> None:
        params: Json = {"cwd": self.cwd, "mcpServers": self._mcp_servers()}
        if (system := self._protocol_option("system")) and self._has_capability("sessionCapabilities", "systemPrompt"):
            params["systemPrompt"] = {"mode": "append", "content": [{"type": "text", "text": system}]}
        elif system:
            self.job.ignore("system", "it takes no system prompt over ACP")
        if session_id := self._protocol_option("resume"):
            await self._resume(session_id, params)
        elif isinstance(new := (await self.call("session/new", **params)).get("sessionId"), str):
            self.session_id = new
        else:
            raise self.failure(f"{self.job.agent} opened a session, and gave it no id.", "PROTOCOL")
        if self.job.task:
            self.job.emit(Started(self.session_id))

    async def _resume(self, id: str, params: Json) -> None:
        can_resume = self._has_capability("sessionCapabilities", "resume") and not self.invents_sessions
        if not (can_resume or self._capabilities.get("loadSession")):  # The task depends on the earlier turns.
            raise self.failure(f"{self.job.agent} cannot resume a session. Give it the whole task.", "UNSUPPORTED")
        self.session_id = id
        opened = await self.call("session/resume" if can_resume else "session/load", sessionId=id, **params)
        if not (can_resume or self.invents_sessions):
            count = None
            while count != self._turn.replayed:  # Some agents reply first, and then replay the history.
                count = self._turn.replayed
                await asyncio.sleep(QUIET_SECONDS)
        if (opened.get("sessionId") or id) != id or (self.invents_sessions and not self._turn.replayed):
            raise self.failure(f'{self.job.agent} has no session "{one_line(id)}". Check the id, and the folder.')

    def _mcp_servers(self) -> list[Json]:
        servers = self.options.mcp_servers
        remote = [name for name in servers if servers[name].url and not self._has_capability("mcpCapabilities", "http")]
        if remote:
            self.job.ignore("mcp_servers", f"it reaches none over HTTP, so it lacks {', '.join(remote)}")
        return [{"name": name, **_encode_server(server)} for name, server in servers.items() if name not in remote]

    async def _choose_model(self) -> None:
        wanted, choice = self._protocol_option("model"), self._choices.model
        model = choice.current if choice else None
        if wanted and not choice:
            self.job.ignore("model", "it offers no choice of models")
        elif wanted and choice:
            value = choice.find_value(wanted) or wanted  # The agent's list may be incomplete.
            if value != model and await self._set_choice("model", choice.id, value):
                model = updated.current if choice.id and (updated := self._choices.model) else value
                if model == choice.current:
                    self.job.ignore("model", f'it has kept "{model}"')
        self.job.emit(Started(model=model))

    async def _choose_level(self) -> None:
        level = self.level
        if not (level and self._protocol_option("thinking")):
            return
        names = ("off", "none") if level == "off" else (level,)
        if not (choice := self._choices.thinking):
            self.job.ignore("thinking", "it offers no thinking levels for this model")
        elif value := choice.find_value(*names):
            await self._set_choice("thinking", choice.id, value)
        else:
            self.job.ignore("thinking", f'this model has no level "{level}", only {", ".join(choice.names)}')

    async def _name_thread(self) -> None:
        if (title := self._protocol_option("thread_name")) and self._has_capability("sessionCapabilities", "title"):
            await self._apply_option("thread_name", "session/set_title", title=title)
        elif title:
            self.job.ignore("thread_name", "it takes no title over ACP")

    async def _set_choice(self, option: Option, id: str | None, value: str) -> bool:
        if id:
            return await self._apply_option(option, "session/set_config_option", configId=id, value=value)
        return await self._apply_option(option, "session/set_model", modelId=value)

    async def _apply_option(self, option: Option, method: str, **params: Any) -> bool:
        """Send the request that sets an option. Return False if the method is unknown, and raise any other error."""
        try:
            await self.call(method, sessionId=self.session_id, **params)
        except SeamlineError as error:
            if as_dict(getattr(error.__cause__, "error", None)).get("code") != _METHOD_NOT_FOUND:
                raise
            self.job.ignore(option, f"it has no {method}")
            return False
        return True

    def _on_update(self, params: Json) -> None:
        if self.session_id and params.get("sessionId", self.session_id) != self.session_id:
            return  # The update is from one of the agent's own subagents.
        update = as_dict(params.get("update"))
        self._choices.update(update)
        self._turn.handle_update(update)
        if self._turn.is_running and "configOptions" in update and (choice := self._choices.model):
            self.job.emit(Started(model=choice.current))

    async def _on_permission(self, params: Json) -> Json | None:
        """Answer a permission request. Never choose "always", which would hide later actions from the policy."""
        options, asked = as_dicts(params.get("options")), as_dict(params.get("toolCall"))
        is_main_session = params.get("sessionId", self.session_id) == self.session_id
        call = self._turn.tools.merge_request(asked) if is_main_session else self.tool_call(asked)
        yes, no = calls.select_option("allow_once", options), calls.select_option("reject_once", options)
        if calls.is_multiple_choice(call, options):
            return no
        if not yes:
            self.job.note_refusal(f"tool {calls.tool_name(call)}, which it would only have allowed for good")
            return no or _CANCELLED
        for action in calls.requested_actions(call):
            if await self.refusal(*action):
                return no or _CANCELLED
        return yes


def _encode_server(server: McpServer) -> Json:
    pairs = [{"name": name, "value": value} for name, value in (server.env | server.headers).items()]
    if server.url:
        return {"type": "http", "url": server.url, "headers": pairs}
    return {"command": server.command, "args": server.args, "env": pairs}
