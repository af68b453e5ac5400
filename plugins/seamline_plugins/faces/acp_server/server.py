"""The agent's side of ACP. The library validates each request, and calls the `Server` method of the same name."""

import asyncio
import functools
import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from typing import Any, ParamSpec, TextIO, TypeVar, cast

from acp import PROTOCOL_VERSION, Agent, Client, RequestError, schema
from acp.core import AgentSideConnection

from seamline import Context, SeamlineError, __version__
from seamline._util import logger
from seamline.dialogue import usable_models
from seamline.text import one_line
from seamline_plugins.faces.acp_server.content import parse_prompt, parse_system_prompt
from seamline_plugins.faces.acp_server.middleware import SYSTEM_PROMPT, editor_prompt
from seamline_plugins.faces.acp_server.session import EditorSession
from seamline_plugins.faces.acp_server.stdio import Stdio
from seamline_plugins.faces.acp_server.updates import UpdateSender

PAGE_SIZE = 100
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# AUTH is not mapped to ACP's -32000. An editor would then offer a login, and hide the message that names the fix.
_JSON_RPC_CODES = {"USAGE": -32602, "NO_SESSION": -32002}
_CAPABILITIES = {
    "loadSession": True,
    "promptCapabilities": {"image": True, "embeddedContext": True},
    "mcpCapabilities": {"http": True, "sse": True},
    "sessionCapabilities": {"list": {}, "resume": {}, "close": {}, "systemPrompt": {}},
}


async def serve(ctx: Context, open_sessions: dict[str, EditorSession], stdout: TextIO) -> None:
    stdio = Stdio(stdout.fileno())
    server = Server(ctx, open_sessions, stdio)
    try:
        async with AgentSideConnection(cast(Agent, server), stdio, listening=False) as connection:
            await connection.listen()  # Returns at the end of the input, or on a signal.
            await asyncio.sleep(0)  # Let the last request start.
            for editor in open_sessions.values():
                editor.cancel()
            await stdio.wait_for_responses()
            await server.close_all()
    finally:
        await server.close_all()


def _translate_errors(method: Callable[Arguments, Awaitable[Result]]) -> Callable[Arguments, Awaitable[Result]]:
    @functools.wraps(method)
    async def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            return await method(*args, **kwargs)
        except SeamlineError as error:
            code, message = error.code, error.message
        except Exception as error:
            logger.debug("%s failed", method.__name__, exc_info=True)
            code, message = "INTERNAL", SeamlineError.of(error).message
        raise RequestError(_JSON_RPC_CODES.get(code, -32603), message, {"code": code})

    return wrapper


class Server:
    client: Client

    def __init__(self, ctx: Context, open_sessions: dict[str, EditorSession], stdio: Stdio) -> None:
        self.ctx = ctx
        self.open_sessions = open_sessions
        self.stdio = stdio
        self.capabilities: schema.ClientCapabilities | None = None
        self.closing: set[asyncio.Task[None]] = set()

    def on_connect(self, client: Client) -> None:
        self.client = client

    async def initialize(
        self, client_capabilities: schema.ClientCapabilities | None, **_: Any
    ) -> schema.InitializeResponse:
        self.capabilities = client_capabilities
        return schema.InitializeResponse(
            protocol_version=PROTOCOL_VERSION,
            agent_capabilities=schema.AgentCapabilities.model_validate(_CAPABILITIES),
            agent_info=schema.Implementation(name="seamline", title="Seamline", version=__version__),
            auth_methods=[],
        )

    @_translate_errors
    async def new_session(self, **request: Any) -> schema.NewSessionResponse:
        editor = await self._open(None, **request)
        return schema.NewSessionResponse(session_id=editor.session.id, config_options=self._config_options(editor))

    @_translate_errors
    async def load_session(self, session_id: str, **request: Any) -> schema.LoadSessionResponse:
        editor = await self._open(session_id, **request)
        async with editor.turn_lock:
            await editor.updates.replay(self.ctx.sessions.read(session_id))
        return schema.LoadSessionResponse(config_options=self._config_options(editor))

    @_translate_errors
    async def resume_session(self, session_id: str, **request: Any) -> schema.ResumeSessionResponse:
        editor = await self._open(session_id, **request)
        return schema.ResumeSessionResponse(config_options=self._config_options(editor))

    @_translate_errors
    async def list_sessions(self, cwd: str | None, cursor: str | None, **_: Any) -> schema.ListSessionsResponse:
        if cursor and not cursor.isdecimal():
            raise SeamlineError("USAGE", "that cursor did not come from session/list. Start again without a cursor.")
        folder, start, found = cwd and os.path.realpath(cwd), int(cursor or 0), []
        async for each in self.ctx.sessions.summaries():
            if each.first_message and each.parent is None and folder in (None, each.cwd):
                updated = datetime.fromtimestamp(each.updated / 1000, UTC).isoformat(timespec="seconds")
                title = one_line(each.first_message, 100)
                info = schema.SessionInfo(session_id=each.id, cwd=cwd or each.cwd, title=title, updated_at=updated)
                found.append(info)
                if len(found) > start + PAGE_SIZE:
                    return schema.ListSessionsResponse(sessions=found[start:-1], next_cursor=str(start + PAGE_SIZE))
        return schema.ListSessionsResponse(sessions=found[start:])

    @_translate_errors
    async def close_session(self, session_id: str, **_: Any) -> None:
        await asyncio.shield(self._close(self._find(session_id)))

    @_translate_errors
    async def set_config_option(
        self, session_id: str, config_id: str, value: str | bool, **_: Any
    ) -> schema.SetSessionConfigOptionResponse:
        editor = self._find(session_id)
        if config_id != "model" or not isinstance(value, str):
            raise SeamlineError("USAGE", 'the only option is "model", and it takes a name such as ROUTE/MODEL.')
        editor.chosen_model = "/".join(self.ctx.llm.resolve(value))
        return schema.SetSessionConfigOptionResponse(config_options=self._config_options(editor))

    @_translate_errors
    async def prompt(self, session_id: str, prompt: Sequence[object], **_: Any) -> schema.PromptResponse:
        editor = self._find(session_id)
        model = editor.model
        try:
            return await editor.prompt(parse_prompt(prompt))
        finally:
            if editor.model != model:
                editor.updates.send(schema.ConfigOptionUpdate(config_options=self._config_options(editor)))

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session_id in self.open_sessions:
            self.open_sessions[session_id].cancel()

    async def close_all(self) -> None:
        await asyncio.gather(*self.closing, *map(self._close, list(self.open_sessions.values())))

    def _close(self, editor: EditorSession) -> asyncio.Task[None]:
        """Close the session in a separate task, so that cancelling the request cannot interrupt the closing."""
        del self.open_sessions[editor.session.id]
        self.closing.add(closing := asyncio.create_task(editor.close()))
        closing.add_done_callback(self.closing.discard)
        return closing

    def _find(self, id: str) -> EditorSession:
        if id not in self.open_sessions:
            raise SeamlineError("NO_SESSION", f'no session "{one_line(id)}" is open. Load or resume it first.')
        return self.open_sessions[id]

    async def _open(
        self,
        id: str | None,
        /,
        cwd: str,
        mcp_servers: Sequence[Any] | None,
        system_prompt: schema.SystemPrompt | None,
        **_: Any,
    ) -> EditorSession:
        if not (os.path.isabs(cwd) and os.path.isdir(cwd)):
            advice = "Give the absolute path of a folder."
            raise SeamlineError("USAGE", f'"{one_line(cwd)}" cannot be a workspace. {advice}')
        cwd = os.path.realpath(cwd)
        system = parse_system_prompt(system_prompt) if system_prompt else None
        if id in self.open_sessions:  # Reopen the session, since its MCP servers may have changed.
            self.open_sessions[id].refuse_if_busy()
            await asyncio.shield(self._close(self.open_sessions[id]))
        updates = UpdateSender(self.stdio, self.ctx.llm, self.capabilities)
        async with AsyncExitStack() as exits:
            opening = self.ctx.sessions.open(resume=id, cwd=cwd, on_event=updates.on_event)
            updates.session = session = await exits.enter_async_context(opening)
            if system is not None and system != editor_prompt(session):
                session.append(SYSTEM_PROMPT, {"text": system})
            await session.flush()
            servers = {server.name: _mcp_settings(server) for server in mcp_servers or ()}
            editor = EditorSession(self.ctx, self.client, updates, exits.pop_all(), servers)
            self.open_sessions[session.id] = editor
        if updates.has_moved:
            editor.warnings.append(("This session's folder is gone", f"It has moved to {cwd}."))
        elif session.cwd != cwd:
            editor.warnings.append(("This session has another folder", f"It works in {session.cwd}, and not in {cwd}."))
        return editor

    def _config_options(self, editor: EditorSession) -> list[Any]:
        """Return the options that the editor offers. The model is the only option."""
        if not (current := editor.model):
            return []
        names = dict.fromkeys([current, *usable_models(self.ctx)])
        models = [schema.SessionConfigSelectOption(value=name, name=name) for name in names]
        return [
            schema.SessionConfigOptionSelect(
                id="model", name="Model", category="model", current_value=current, options=models
            )
        ]


def _mcp_settings(server: object) -> dict[str, Any]:
    """Convert an editor's MCP server to the settings that a profile would have."""
    match server:
        case schema.McpServerStdio():
            env = {each.name: each.value for each in server.env}
            return {"command": server.command, "args": server.args, "env": env}
        case schema.HttpMcpServer() | schema.SseMcpServer():
            headers = {each.name: each.value for each in server.headers}
            return {"url": server.url, "transport": server.type, "headers": headers}
    return {}
