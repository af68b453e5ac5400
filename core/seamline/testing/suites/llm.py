"""The rules for all providers of `llm`."""

import asyncio
from collections.abc import Iterator
from contextlib import aclosing
from dataclasses import replace
from typing import Any, get_args

from seamline.llm import (
    Audio,
    Capabilities,
    ErrorCode,
    Image,
    Llm,
    LlmError,
    Message,
    Option,
    Reasoning,
    Reply,
    Request,
    Source,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    ToolSpec,
)
from seamline.testing.suites.suite import RuleBroken, Suite, error_of, expect, require, rule

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
SILENCE = "UklGRiQAAABXQVZFZm10IBAAAAABAAEAQB8AAEAfAAABAAgAZGF0YQAAAAA="
WEATHER = ToolSpec(
    "weather",
    "Tell the weather.",
    {"type": "object", "properties": {"city": {"type": "string", "description": "Where to look."}}},
)
SAMPLES: dict[str, Any] = {
    "temperature": 0.25,
    "top_p": 0.75,
    "max_tokens": 77,
    "stop": ["HALT"],
    "json_mode": True,
    "schema": {"type": "object", "properties": {"sum": {"type": "integer"}}, "required": ["sum"]},
    "parallel_tools": False,
    "cache": "long",
}


def from_user(text: str, *media: Image | Audio) -> Message:
    return Message("user", (Text(text), *media))


class LlmSuite(Suite[Llm]):
    """Tests any model provider. The suite really sends requests to `model`, so choose a model that costs nothing."""

    key = "llm"
    model = ""  # ROUTE/ID. By default, the model "test" of the plugin's first route.

    @rule("Make stream an async generator. Yield TextDelta for text, and Finish(reason) last, on every path.")
    async def test_a_reply_follows_the_grammar(self) -> None:
        """A reply is deltas, then any Usage, then one Finish, and nothing after it."""
        reply = await self._ask()
        require(reply.message.content, "the reply was empty.")
        require(min(reply.usage.input, reply.usage.output) >= 0, f"a count is negative in {reply.usage}.")

    @rule("Clean up in a finally block or an async with, and never swallow CancelledError or GeneratorExit.")
    async def test_cancelling_leaves_nothing_running(self) -> None:
        """When a consumer closes the stream or is cancelled, the stream ends at once, and the route still works."""
        await self._ask()  # What starts on first use, such as a connection, is not a leak.
        before = asyncio.all_tasks()
        async with aclosing(self._seam.stream(self._request())) as stream:
            await anext(stream)
            await self._promptly(stream.aclose(), "closing the stream")
        asking = asyncio.create_task(self._ask())
        await asyncio.sleep(0)
        if asking.cancel():
            await self._promptly(asyncio.wait([asking]), "the cancellation")
            require(asking.cancelled(), "the cancellation was swallowed.")
        if left := asyncio.all_tasks() - before:
            _, running = await asyncio.wait(left, timeout=self.patience)
            require(not running, f"a task was left running: {next(iter(running), None)}.")
        await self._ask()

    @rule("Return Capabilities(options=[...]) with exactly the options that stream supports. The seam refuses others.")
    async def test_an_option_is_taken_or_unsupported(self) -> None:
        """The adapter accepts every option that it declares. Any other option is refused with UNSUPPORTED."""
        unknown = {*self._capabilities.options} - {*get_args(Option)}
        require(not unknown, f"it declares {', '.join(unknown)}. The options are: {', '.join(get_args(Option))}.")
        for name, is_declared, fields in self._features():
            if not is_declared:
                error = await error_of(self._ask(**fields), LlmError, f"a request with {name}")
                expect(error.code, "UNSUPPORTED", f"the code for {name}")
                continue
            try:
                await self._ask(**fields)
            except Exception as error:
                raise RuleBroken(f"it declares {name}, and failed with it: {error!r}.") from error

    @rule("Translate every role and every kind of block. Leave out Reasoning if the model does not accept it.")
    async def test_another_models_history_is_taken(self) -> None:
        """The adapter accepts a history from another model, with its reasoning, tool calls and tool results."""
        await self._ask(**self._history())

    @rule("Catch your client's errors, and raise LlmError(code, message) with a code from seamline.llm.ErrorCode.")
    async def test_the_only_failure_is_an_llm_error(self) -> None:
        """For any text, with or without a session, the adapter either answers or raises LlmError."""
        odd_texts: list[dict[str, Any]] = [{"messages": [from_user(text)]} for text in (" ", "\0 \ud83d \u2028 🦩")]
        for fields in [*odd_texts, {"session": None}]:
            try:
                await self._ask(**fields)
            except LlmError as error:
                require(error.code in get_args(ErrorCode), f'"{error.code}" is not one of the codes.')

    @rule("Return a RouteInfo from describe, and a count from estimate_tokens. Both methods are optional.")
    async def test_it_can_be_described_and_measured(self) -> None:
        """The optional methods return what the seam expects, and a longer request has more tokens."""
        self._seam.describe(self._request().route)
        short, long = (self._seam.estimate_tokens(self._request(messages=[from_user("word " * n)])) for n in (1, 1000))
        require(0 <= short < long, f"one word is {short} tokens, and a thousand are {long}.")

    @property
    def _capabilities(self) -> Capabilities:
        return self._seam.capabilities(self._request().route, self._request().model)

    def _request(self, **fields: Any) -> Request:
        routes = self.tree.registry("llm", self._row).routes_of(self._row)
        route, _, model = (self.model or f"{routes[0]}/test").partition("/")
        require(route in routes, f'the suite\'s model is "{self.model}", and the plugin has: {", ".join(routes)}.')
        base = Request(route=route, model=model, messages=[from_user("Say hello.")], session=self.session, is_step=True)
        return replace(base, **fields)

    async def _ask(self, **fields: Any) -> Reply:
        return await self._seam.complete(self._request(**fields))

    def _features(self) -> Iterator[tuple[str, bool, dict[str, Any]]]:
        """Yield each feature's name, whether the adapter declares it, and the fields of a request that uses it."""
        capabilities = self._capabilities
        for name, value in SAMPLES.items():
            tools = [WEATHER] if capabilities.tools and name == "parallel_tools" else []
            yield name, name in capabilities.options, {name: value, "tools": tools}
        level = next((level for level in get_args(Thinking)[1:] if level in capabilities.thinking), "high")
        yield "thinking", level in capabilities.thinking, {"thinking": level}
        yield "tools", capabilities.tools, {"tools": [WEATHER]}
        yield "images", capabilities.images, {"messages": [from_user("Say hello.", Image("image/png", PIXEL))]}
        yield "audio", capabilities.audio, {"messages": [from_user("Say hello.", Audio("audio/wav", SILENCE))]}

    def _history(self) -> dict[str, Any]:
        other, tools = Source("other", "other", "other"), [WEATHER] if self._capabilities.tools else []
        call = [
            Message("assistant", (Reasoning("Hm."), ToolCall("call_1", "weather", '{"city": "Tromsø"}')), other, "x"),
            Message("tool", (ToolResult("call_1", (Text("Sleet all day."),)),)),
        ]
        answer = Message("assistant", (Reasoning("Hm."), Text("Take a coat.")), other, {"signature": "theirs"})
        messages = [from_user("How is the weather?"), *(call if tools else []), answer, from_user("Say hello.")]
        return {"system": "Be brief.", "messages": messages, "tools": tools}
