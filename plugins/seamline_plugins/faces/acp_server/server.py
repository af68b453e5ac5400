"""The agent's side of the protocol. The library validates each request, and calls the method of its name."""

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
from seamline_plugins.faces.acp_server.content import system_prompt_of, task_of
from seamline_plugins.faces.acp_server.middleware import SYSTEM_PROMPT, editors_prompt
from seamline_plugins.faces.acp_server.session import Thread
from seamline_plugins.faces.acp_server.stdio import Stdio
from seamline_plugins.faces.acp_server.updates import Feed

PAGE = 100
Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")

# AUTH is not the protocol's -32000, for which an editor offers a login in place of the message that has the fix.
_NUMBERS = {"USAGE": -32602, "NO_SESSION": -32002}
_CAPABILITIES = {
    "loadSession": True,
    "promptCapabilities": {"image": True, "embeddedContext": True},
    "mcpCapabilities": {"http": True, "sse": True},
    "sessionCapabilities": {"list": {}, "resume": {}, "close": {}, "systemPrompt": {}},
}


async def serve(ctx: Context, threads: dict[str, Thread], stdout: TextIO) -> None:
    stdio = Stdio(stdout.fileno())
    server = Server(ctx, threads, stdio)
    try:
        async with AgentSideConnection(cast(Agent, server), stdio, listening=False) as connection:
            await connection.listen()  # This returns at the end of the input, and on a signal too.
            await asyncio.sleep(0)  # The last request begins.
            for thread in threads.values():
                thread.cancel()
            await stdio.answered()
            await server.close_all()
    finally:
        await server.close_all()


def _explained(method: Callable[Arguments, Awaitable[Answer]]) -> Callable[Arguments, Awaitable[Answer]]:
    @functools.wraps(method)
    async def answer(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Answer:
        try:
            return await method(*args, **kwargs)
        except SeamlineError as error:
            code, message = error.code, error.message
        except Exception as error:
            logger.debug("%s failed", method.__name__, exc_info=True)
            code, message = "INTERNAL", SeamlineError.of(error).message
        raise RequestError(_NUMBERS.get(code, -32603), message, {"code": code})

    return answer


class Server:
    client: Client

    def __init__(self, ctx: Context, threads: dict[str, Thread], stdio: Stdio) -> None:
        self.ctx = ctx
        self.threads = threads
        self.stdio = stdio
        self.editor: schema.ClientCapabilities | None = None
        self.closing: set[asyncio.Task[None]] = set()

    def on_connect(self, client: Client) -> None:
        self.client = client

    async def initialize(
        self, client_capabilities: schema.ClientCapabilities | None, **_: Any
    ) -> schema.InitializeResponse:
        self.editor = client_capabilities
        return schema.InitializeResponse(
            protocol_version=PROTOCOL_VERSION,
            agent_capabilities=schema.AgentCapabilities.model_validate(_CAPABILITIES),
            agent_info=schema.Implementation(name="seamline", title="Seamline", version=__version__),
            auth_methods=[],
        )

    @_explained
    async def new_session(self, **request: Any) -> schema.NewSessionResponse:
        thread = await self._open(None, **request)
        return schema.NewSessionResponse(session_id=thread.session.id, config_options=self._options(thread))

    @_explained
    async def load_session(self, session_id: str, **request: Any) -> schema.LoadSessionResponse:
        thread = await self._open(session_id, **request)
        async with thread.in_a_turn:
            await thread.feed.replay(self.ctx.sessions.read(session_id))
        return schema.LoadSessionResponse(config_options=self._options(thread))

    @_explained
    async def resume_session(self, session_id: str, **request: Any) -> schema.ResumeSessionResponse:
        return schema.ResumeSessionResponse(config_options=self._options(await self._open(session_id, **request)))

    @_explained
    async def list_sessions(self, cwd: str | None, cursor: str | None, **_: Any) -> schema.ListSessionsResponse:
        if cursor and not cursor.isdecimal():
            raise SeamlineError("USAGE", "that cursor did not come from session/list. Begin again without one.")
        folder, start, found = cwd and os.path.realpath(cwd), int(cursor or 0), []
        async for each in self.ctx.sessions.summaries():
            if each.first_message and each.parent is None and folder in (None, each.cwd):
                updated = datetime.fromtimestamp(each.updated / 1000, UTC).isoformat(timespec="seconds")
                title = one_line(each.first_message, 100)
                found.append(
                    schema.SessionInfo(session_id=each.id, cwd=cwd or each.cwd, title=title, updated_at=updated)
                )
                if len(found) > start + PAGE:
                    return schema.ListSessionsResponse(sessions=found[start:-1], next_cursor=str(start + PAGE))
        return schema.ListSessionsResponse(sessions=found[start:])

    @_explained
    async def close_session(self, session_id: str, **_: Any) -> None:
        await asyncio.shield(self._close(self._thread(session_id)))

    @_explained
    async def set_config_option(
        self, session_id: str, config_id: str, value: str | bool, **_: Any
    ) -> schema.SetSessionConfigOptionResponse:
        thread = self._thread(session_id)
        if config_id != "model" or not isinstance(value, str):
            raise SeamlineError("USAGE", 'the only option is "model", and it takes a name such as ROUTE/MODEL.')
        thread.chosen_model = "/".join(self.ctx.llm.resolve(value))
        return schema.SetSessionConfigOptionResponse(config_options=self._options(thread))

    @_explained
    async def prompt(self, session_id: str, prompt: Sequence[object], **_: Any) -> schema.PromptResponse:
        thread = self._thread(session_id)
        model = thread.model
        try:
            return await thread.prompt(task_of(prompt))
        finally:
            if thread.model != model:
                thread.feed.send(schema.ConfigOptionUpdate(config_options=self._options(thread)))

    async def cancel(self, session_id: str, **_: Any) -> None:
        if session_id in self.threads:
            self.threads[session_id].cancel()

    async def close_all(self) -> None:
        await asyncio.gather(*self.closing, *map(self._close, list(self.threads.values())))

    def _close(self, thread: Thread) -> asyncio.Task[None]:
        """In a task of its own, which a cancelled request cannot cut short."""
        del self.threads[thread.session.id]
        self.closing.add(closing := asyncio.create_task(thread.close()))
        closing.add_done_callback(self.closing.discard)
        return closing

    def _thread(self, id: str) -> Thread:
        if id not in self.threads:
            raise SeamlineError("NO_SESSION", f'no session "{one_line(id)}" is open. Load or resume it first.')
        return self.threads[id]

    async def _open(
        self,
        id: str | None,
        /,
        cwd: str,
        mcp_servers: Sequence[Any] | None,
        system_prompt: schema.SystemPrompt | None,
        **_: Any,
    ) -> Thread:
        if not (os.path.isabs(cwd) and os.path.isdir(cwd)):
            advice = "Give the absolute path of a folder."
            raise SeamlineError("USAGE", f'"{one_line(cwd)}" cannot be a workspace. {advice}')
        cwd = os.path.realpath(cwd)
        system = system_prompt_of(system_prompt) if system_prompt else None
        if id in self.threads:  # Opened afresh, since its servers may have changed.
            self.threads[id].refuse_if_busy()
            await asyncio.shield(self._close(self.threads[id]))
        feed = Feed(self.stdio, self.ctx.llm, self.editor)
        async with AsyncExitStack() as exits:
            opening = self.ctx.sessions.open(resume=id, cwd=cwd, on_event=feed.on_event)
            feed.session = session = await exits.enter_async_context(opening)
            if system is not None and system != editors_prompt(session):
                session.append(SYSTEM_PROMPT, {"text": system})
            await session.flush()
            servers = {server.name: _settings(server) for server in mcp_servers or ()}
            self.threads[session.id] = thread = Thread(self.ctx, self.client, feed, exits.pop_all(), servers)
        if feed.has_moved:
            thread.warnings.append(("This session's folder is gone", f"It has moved to {cwd}."))
        elif session.cwd != cwd:
            thread.warnings.append(("This session has another folder", f"It works in {session.cwd}, and not in {cwd}."))
        return thread

    def _options(self, thread: Thread) -> list[Any]:
        """The only one is the model."""
        if not (current := thread.model):
            return []
        names = dict.fromkeys([current, *usable_models(self.ctx)])
        models = [schema.SessionConfigSelectOption(value=name, name=name) for name in names]
        return [
            schema.SessionConfigOptionSelect(
                id="model", name="Model", category="model", current_value=current, options=models
            )
        ]


def _settings(server: object) -> dict[str, Any]:
    """As a profile would write them."""
    match server:
        case schema.McpServerStdio():
            return {"command": server.command, "args": server.args, "env": {it.name: it.value for it in server.env}}
        case schema.HttpMcpServer() | schema.SseMcpServer():
            headers = {it.name: it.value for it in server.headers}
            return {"url": server.url, "transport": server.type, "headers": headers}
    return {}
