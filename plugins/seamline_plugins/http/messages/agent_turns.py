"""Runs a request of the Messages API as a turn of the agent, in the session that has the caller's earlier messages."""

import asyncio
import hashlib
from collections.abc import Iterator, Sequence

from seamline import Context, SeamlineError
from seamline._util import event_types
from seamline.agent import Result
from seamline.http import HttpError
from seamline.llm import (
    Chunk,
    Finish,
    Image,
    Message,
    ReasoningDelta,
    Request,
    Search,
    Text,
    TextDelta,
    ToolCall,
    format_sources,
)
from seamline.sessions import Event
from seamline.subagents import progress_line
from seamline.text import one_line, to_json, well_formed
from seamline_plugins._shared.race import first_of
from seamline_plugins.http.messages.conversations import Conversations
from seamline_plugins.http.messages.errors import to_http_error
from seamline_plugins.http.messages.reply import ReplyWriter
from seamline_plugins.http.messages.request import Adjustments, build_prompt, check_answerable, join_texts
from seamline_plugins.http.messages.routes import Emit
from seamline_plugins.http.messages.schema import CacheControl, MessagesBody


class AgentExchange:
    """Sends the agent's progress as thinking, and its answer when the turn has ended.

    The answer is not streamed, since until the end it may still be retried, corrected or refused.
    """

    def __init__(self, ctx: Context, conversations: Conversations, body: MessagesBody) -> None:
        self.ctx = ctx
        self.conversations = conversations
        self.adjustments = Adjustments()
        self.prompt = build_prompt(Request(route="", model=body.model), body, self.adjustments)
        _check_supported(self.prompt, body)
        self.adjustments.ignore(*_hints(body))
        answer = body.output_config and body.output_config.format
        self.schema = answer.json_schema if answer else None
        self.metadata = (body.model_extra or {}).get("metadata")
        self.writer = ReplyWriter(body, self.prompt)
        self.chunks = asyncio.Queue[Chunk | None]()  # None only says that the model has begun.
        self.has_begun = False

    async def run(self, emit: Emit) -> None:
        async def relay() -> None:
            while True:
                chunk = await self.chunks.get()
                await emit(list(self.writer.write(chunk)) if chunk else [])
                self.chunks.task_done()

        async def answer() -> None:
            result, text = await self._take_turn()
            for chunk in TextDelta(text, 1), result.usage, Finish("stop"):
                self.chunks.put_nowait(chunk)
            await self.chunks.join()

        await first_of(answer(), relay())

    async def _take_turn(self) -> tuple[Result, str]:
        messages = self.prompt.messages
        # The first key finds a session that failed to answer this same request.
        keys = [self._key(each) for each in (messages, messages[:-1]) if each]
        async with self.conversations.open(keys, self._on_event) as session:
            self.adjustments.session_id, session._started_by = session.id, "program"
            is_resumed, text = bool(session.history.turn), None
            try:
                result = await self.ctx.agent.run(session, _task(self.prompt, is_resumed), schema=self.schema)
                if result.error:
                    raise result.error
                sources = format_sources(result.citations) if self.schema is None else ""
                return result, (text := "\n\n".join(filter(None, [result.text, sources])))
            except Exception as cause:
                error = to_http_error(cause)  # The agent has made its own retries, and its tools may have run.
                raise HttpError(error.status, error.code, error.message, headers={"x-should-retry": "false"}) from None
            finally:
                if text is not None:
                    self.conversations.remember(self._key([*messages, Message("assistant", [Text(text)])]), session)
                elif is_resumed or session.history.has_asked_model:
                    for key in keys:  # If the caller tries again, the model must see what it has done already.
                        self.conversations.remember(key, session)

    def _key(self, messages: Sequence[Message]) -> bytes:
        """Hash what every caller sends back. Callers differ in whether they keep thinking, blocks and outer spaces.

        The system prompt and the metadata count too, since they may be all that tells two users apart.
        """
        kept = [[each.role, well_formed(each.text).strip(), [image.data for image in each.images]] for each in messages]
        return hashlib.sha256(to_json([self.prompt.system, self.metadata, kept])).digest()

    def _on_event(self, event: Event) -> None:
        if event.type == event_types.ASSISTANT_CHUNK and not self.has_begun:
            self.has_begun = True
            self.chunks.put_nowait(None)
        if self.writer.shows_thinking and (line := _progress(event)):
            self.chunks.put_nowait(ReasoningDelta(f"{line}\n", 0))


def _check_supported(prompt: Request, body: MessagesBody) -> None:
    check_answerable(prompt.messages)
    if prompt.tools or any(message.role == "tool" for message in prompt.messages):
        advice = "Leave out tools and their results, or use a plain model."
        raise SeamlineError("USAGE", f"tools: the agent runs its own tools, and cannot call yours. {advice}")
    if body.stop_sequences:
        raise SeamlineError("USAGE", "stop_sequences: the agent's answer cannot be cut short. Leave them out.")
    if not (prompt.messages[-1].text.strip() or prompt.messages[-1].images):
        raise SeamlineError("USAGE", "messages: the last message is empty. Say what the agent should do.")


def _hints(body: MessagesBody) -> Iterator[str]:
    """Yield the names of the settings that the profile decides in place of the caller."""
    yield from (name for name in ("max_tokens", "temperature", "top_p") if getattr(body, name) is not None)
    if body.thinking and body.thinking.budget_tokens:
        yield "thinking.budget_tokens"
    if body.output_config and body.output_config.effort:
        yield "output_config.effort"
    if any(isinstance(part, CacheControl) for _, part in body.walk()):
        yield "cache_control"


def _task(prompt: Request, is_resumed: bool) -> list[Text | Image]:
    """Put all that the session lacks into one message, so that the guards of a turn see all of the caller's words."""
    blocks: list[Text | Image] = []
    if not is_resumed:
        if prompt.system.strip():
            blocks.append(Text(f"[The user's standing instructions:]\n{prompt.system}"))
        for message in prompt.messages[:-1]:
            who = "the user said" if message.role == "user" else "you answered"
            blocks += [Text(f"[Earlier, {who}:]\n{message.text}"), *message.images]
    if blocks:
        blocks.append(Text("[The user says now:]"))
    blocks += [block for block in prompt.messages[-1].content if isinstance(block, Text | Image)]
    return [Text(well_formed(block.text)) if isinstance(block, Text) else block for block in join_texts(blocks)]


def _progress(event: Event) -> str | None:
    match event.type, event.data:
        case event_types.ASSISTANT_CHUNK, {"chunk": {"type": "search"} as search}:
            return f"→ web_search {Search.from_json(search).gist}"
        case event_types.ASSISTANT_CHUNK, _:
            return None
        case event_types.ASSISTANT_MESSAGE, {"finish": "tool-calls"}:
            return Message.from_json(event.data | {"role": "assistant"}).text.strip()
        case event_types.TOOL_CALL, {"id": id, "name": name, "arguments": arguments}:
            return f"→ {one_line(name)} {ToolCall(id, name, arguments).gist}"
        case event_types.TOOL_RESULT, {"is_error": True, "content": content}:
            return f"✗ {one_line(''.join(block.get('text', '') for block in content), 300)}"
    return progress_line(event)
