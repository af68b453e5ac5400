"""The rules for providers of `llm` that reach their model over HTTP."""

import asyncio
import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import pytest

from seamline._util.version import USER_AGENT
from seamline.llm import Block, LlmError, Message, Reply, Text, TextDelta, ToolCall, ToolResult, Usage
from seamline.llm.chunks import Reason
from seamline.testing.server import ModelServer, Received, Response, as_chat
from seamline.testing.suites.llm import WEATHER, LlmSuite, from_user
from seamline.testing.suites.suite import error_of, expect, require, rule

_OTHER_VALUES = {"temperature": 0, "top_p": 0.5, "max_tokens": 88, "stop": ["END"]}
_ERRORS = (
    (401, "Incorrect API key provided.", "AUTH"),
    (429, "Rate limit reached. Slow down.", "RATE_LIMIT"),
    (402, "Insufficient balance.", "QUOTA"),
    (404, "The model does not exist.", "MODEL_NOT_FOUND"),
    (400, "This model's maximum context length is 8192 tokens.", "CONTEXT_OVERFLOW"),
    (400, "The value of a field is wrong.", "BAD_REQUEST"),
    (503, "We are overloaded.", "SERVER"),
)


class HttpLlmSuite(LlmSuite):
    """Tests a model provider over HTTP. The suite plays the server, with Chat Completions by default."""

    api_key = "conformance-key-0123456789"
    server: ModelServer

    def config_for(self, url: str) -> Mapping[str, Any]:
        """Return settings that point the plugin at `url`, with `self.api_key`. The default suits `seamline.wire`."""
        return {"routes": {self.model.partition("/")[0] or "test": {"base_url": url, "api_key": self.api_key}}}

    def encode(self, reply: Reply) -> Response:
        """Return `reply` as the vendor would send it."""
        return as_chat(reply)

    def encode_error(self, status: int, message: str) -> Response:
        """Return an error response as the vendor would send it."""
        return Response(json.dumps({"error": {"message": message}}), status)

    def decode(self, request: Received) -> str:
        """Return the request's path and body as text, which the rules search for the words that they sent."""
        return f"{unquote(request.path)} {request.content.decode(errors='replace')}"

    @rule("Send request.model, the system prompt, each tool with its schema, and all messages in order. Or fix decode.")
    async def test_the_whole_request_is_sent(self) -> None:
        """Everything that the model should see reaches the server, in order."""
        sent = await self._send(**self._history())
        call, tool = [], []
        if self._capabilities.tools:
            call, tool = ["Troms", "Sleet all day."], ["Tell the weather.", "Where to look."]
        history = ["How is the weather?", *call, "Take a coat.", "Say hello."]
        texts = ["Be brief.", *history, *tool]
        require(not (missing := [text for text in texts if text not in sent]), f"the request lacks {missing}.")
        expect(sorted(history[:-1], key=sent.index), history[:-1], "the order of the earlier messages")
        with suppress(LlmError):  # The adapter may reject an unknown model.
            require(await self._send(model="another") != await self._send(), "the request is the same for any model.")

    @rule("Send each message's role. Send each result with its call's id, or send results in the order of the calls.")
    async def test_the_history_keeps_its_shape(self) -> None:
        """The server can tell who said what, and which result answers which call."""
        first, last, between = from_user("One."), from_user("Three."), (Text("Two."),)
        as_assistant = await self._send(messages=[first, Message("assistant", between), last])
        as_user = await self._send(messages=[first, Message("user", between), last])
        require(as_assistant != as_user, "the request is the same whoever said something.")
        if self._capabilities.tools:
            calls = Message("assistant", [ToolCall(id, "weather", json.dumps({"city": id})) for id in ("aaa", "bbb")])
            straight, crossed = [
                await self._send(
                    messages=[first, calls, _result(one, "Sun."), _result(other, "Rain.")], tools=[WEATHER]
                )
                for one, other in (("aaa", "bbb"), ("bbb", "aaa"))
            ]
            require(straight != crossed, "the request is the same whichever call a result answers.")

    @rule("Send the option whenever it is not None, or remove it from capabilities so that the seam refuses it.")
    async def test_a_declared_option_is_never_dropped(self) -> None:
        """Setting a declared option changes the request, and so does changing its value, even to 0."""
        for name, is_declared, fields in self._features():
            if is_declared:
                tools = [] if name == "tools" else fields.get("tools", [])
                without = await self._send(tools=tools), self._headers()
                with_it = await self._send(**fields), self._headers()
                require(with_it != without, f"the request is the same with {name} as without.")
                if (other := _OTHER_VALUES.get(name)) is not None:
                    sent = await self._send(**{name: other})
                    is_its_default = sent in (with_it[0].replace(str(fields[name]), zero) for zero in ("0", "0.0"))
                    is_sent = sent != with_it[0] and (sent != without[0] or is_its_default)
                    require(is_sent, f"{name}={other} is not sent.")

    @rule("Split events only at line feeds, and decode UTF-8 across reads. httpx_sse and seamline.wire do both.")
    async def test_text_arrives_unchanged(self) -> None:
        """Text arrives unchanged, wherever the network splits it."""
        text = ' Ünï 🦩\u2028\x85 "quoted"\r\n\n  data: [DONE] '
        response = self.encode(_reply(Text(text)))
        middle = max(0, response.content.find("🦩".encode())) + 2
        self.server.script(replace(response, split_at=sorted({1, middle, len(response.content) - 1})))
        expect((await self._ask()).message.text, text, "the text")

    @rule("Yield a ToolCallDelta(id, name, arguments, index) for each piece. Give each call a different index.")
    async def test_tool_calls_arrive_whole(self) -> None:
        """Several calls in one reply keep their names, their arguments and the server's ids."""
        if not self._capabilities.tools:
            pytest.skip("the model takes no tools")
        cities = ["Oslo", "Lima"]
        calls = (ToolCall(f"call_{city}", "weather", json.dumps({"city": city})) for city in cities)
        self.server.script(response := self.encode(_reply(Text("Looking."), *calls, finish="tool-calls")))
        found = (await self._ask(tools=[WEATHER])).message.tool_calls
        wanted = [("weather", {"city": city}) for city in cities]
        expect([(call.name, call.input) for call in found], wanted, "the calls")
        if b"call_Oslo" in response.content:
            expect([call.id for call in found], ["call_Oslo", "call_Lima"], "the ids")

    @rule('Yield Finish("length") when the vendor reports that the reply hit the output limit.')
    async def test_a_reply_that_hit_its_limit_says_so(self) -> None:
        """A reply that was cut off by the output limit is not reported as a complete answer."""
        self.server.script(self.encode(_reply(Text("It was the"), finish="length")))
        expect((await self._ask()).finish, "length", "the finish")

    @rule("Yield Usage(input, output, cache_read). If the vendor's input count includes cached tokens, subtract them.")
    async def test_usage_is_counted_once(self) -> None:
        """The server's token counts are passed on, and no token is counted twice."""

        def encoded(usage: Usage) -> Response:
            return self.encode(replace(_reply(Text("Hi.")), usage=usage))

        cached = Usage(input=60, output=5, cache_read=40)
        self.server.script(response := encoded(cached))
        # A vendor with no cache encodes this usage like one of these two.
        wanted = next((plain for plain in (Usage(60, 5), Usage(100, 5)) if encoded(plain) == response), cached)
        counts = [(usage.input, usage.cache_read, usage.output) for usage in ((await self._ask()).usage, wanted)]
        expect(counts[0], counts[1], "(input, cache_read, output)")

    @rule('Catch your parser\'s errors, and raise LlmError("PROTOCOL", ...). Never skip a piece that you cannot parse.')
    async def test_a_garbled_reply_is_a_failure(self) -> None:
        """A piece of a reply that cannot be parsed raises LlmError, and does not leave a gap in the answer."""
        complete = self.encode(_reply(Text("Do "), Text("~~~~"), Text(" delete it.")))
        self.server.script(replace(complete, body=complete.content.replace(b"~~", b'"^', 1)))
        with suppress(LlmError):
            text = (await self._ask()).message.text
            require("~~~~" in text or '"^' in text, f'a piece was skipped, which left "{text}".')

    @rule('Yield Finish only after the vendor\'s own end marker. Turn a failed read into LlmError("TRANSPORT").')
    async def test_a_cut_reply_is_a_failure(self) -> None:
        """A reply that ends early, or is empty, fails with PROTOCOL or TRANSPORT, and is never taken as an answer."""
        half = self._first_half()
        cases = {"ends early": half, "breaks off": replace(half, drop=True), "is empty": replace(half, body=b"")}
        for what, response in cases.items():
            self.server.script(response)
            error = await error_of(self._ask(), LlmError, f"a reply that {what}")
            require(error.code in ("PROTOCOL", "TRANSPORT"), f"a reply that {what} is {error.code}.")

    @rule("Raise seamline.wire.error_from(status, body, headers), which picks the right code.")
    async def test_refusals_have_their_codes(self) -> None:
        """Each kind of HTTP error has its own code, which decides what the agent does, and keeps the vendor's text."""
        for status, words, code in _ERRORS:
            self.server.script(self.encode_error(status, words))
            error = await error_of(self._ask(), LlmError, f"status {status}")
            expect(error.code, code, f'the code for {status} "{words}"')
            require(words in error.message, f'"{words}" is not in "{error.message}".')
        self.server.script(Response("<html>Bad gateway</html>", 502, {"content-type": "text/html"}))
        expect((await error_of(self._ask(), LlmError, "status 502")).code, "SERVER", "the code for a proxy's page")

    @rule("Pass the response's headers to error_from, or give LlmError a retry_after. Leave retries to the agent.")
    async def test_the_servers_wait_is_passed_on(self) -> None:
        """The adapter does not retry a refused request, and puts the Retry-After header in the error."""
        refusal = self.encode_error(429, "Rate limit reached.")
        self.server.script(replace(refusal, headers={**refusal.headers, "retry-after": "7"}))
        expect((await error_of(self._ask(), LlmError, "status 429")).retry_after, 7, "retry_after")
        expect(len(self.server.received), 1, "the number of requests")

    @rule('Catch your client\'s errors, and raise LlmError("TRANSPORT", ...). Leave URLs and headers out of messages.')
    async def test_a_server_that_is_down_is_a_transport_error(self) -> None:
        """A failed connection raises TRANSPORT, and the error does not contain the key."""
        self.server.__exit__()
        error = await error_of(self._ask(), LlmError, "a closed port")
        expect(error.code, "TRANSPORT", "the code")
        require(self.api_key not in error.message, "the message has the key in it.")

    @rule("Send seamline.wire.USER_AGENT and request.headers. Prefer request.api_keys.get(route) to your own key.")
    async def test_headers_are_sent(self) -> None:
        """A request has the key, Seamline's User-Agent and `request.headers`. A key in `request.api_keys` wins."""
        await self._ask(headers={"x-trace": "7"})
        headers = self.server.received[-1].headers
        expect(headers["user-agent"], USER_AGENT, "User-Agent")
        expect(headers["x-trace"], "7", "a header of the request")
        require(self.api_key in str(headers), "the key is in no header.")
        await self._ask(api_keys={self._request().route: "key-of-the-flag", "elsewhere": "key-of-another"})
        sent = self._headers()
        require("key-of-the-flag" in sent, "the key in request.api_keys was not sent.")
        require("key-of-another" not in sent, "the key for another route was sent.")

    @rule("Yield each delta as soon as you read it, from inside the async with that holds the response.")
    async def test_cancelling_closes_the_connection(self) -> None:
        """Text is passed on as it arrives, and a cancellation closes the connection, so that billing stops."""
        self.server.script(replace(self._first_half(), then_repeat=b""))
        has_text = asyncio.Event()
        asking = asyncio.create_task(
            self._seam.complete(self._request(), lambda chunk: has_text.set() if isinstance(chunk, TextDelta) else None)
        )
        try:
            await self._promptly(has_text.wait(), "the first text of a reply that is still coming")
        finally:
            asking.cancel()
        await self._promptly(asyncio.wait([asking]), "the cancellation")
        require(await asyncio.to_thread(self.server.hung_up.wait, self.patience), "the connection stayed open.")

    @rule("The adapter is shared. Keep a reply's state in local variables, and a connection in session.resource.")
    async def test_requests_at_once_stay_apart(self) -> None:
        """One adapter serves many sessions at the same time."""
        words = ["alpha", "bravo", "charlie"]

        def echo(request: Received) -> Response:
            word = next(word for word in words if word in self.decode(request))
            response = self.encode(_reply(Text(word), Text(word)))
            return replace(response, split_at=range(0, len(response.content), len(response.content) // 3 + 1))

        async def ask(word: str) -> str:
            async with self._new_session() as session:
                return (await self._ask(messages=[from_user(word)], session=session)).message.text

        self.server.script(echo)
        expect(await asyncio.gather(*map(ask, words)), [word * 2 for word in words], "the replies")

    @asynccontextmanager
    async def _set_up(self) -> AsyncIterator[None]:
        with ModelServer() as self.server:
            self.server.script(self.encode(_reply(Text("Hello."))))
            yield

    def _config(self) -> Mapping[str, Any]:
        return {**self.config, **self.config_for(self.server.url)}

    async def _send(self, **fields: Any) -> str:
        await self._ask(**fields)
        return self.decode(self.server.received[-1])

    def _headers(self) -> str:
        return str(self.server.received[-1].headers)

    def _first_half(self) -> Response:
        """Return the first half of a long reply, cut between two events if the format has events."""
        complete = self.encode(_reply(*[Text("And so on. ")] * 20))
        half = complete.content[: len(complete.content) // 2]
        return replace(complete, body=half[: half.rfind(b"\n\n") + 2] if b"\n\n" in half else half, split_at=())


def _reply(*blocks: Block, finish: Reason = "stop") -> Reply:
    return Reply(Message("assistant", blocks), finish, Usage(10, 5))


def _result(id: str, text: str) -> Message:
    return Message("tool", (ToolResult(id, (Text(text),)),))
