"""Broken model providers that use HTTP."""

import asyncio
from contextlib import aclosing, suppress
from dataclasses import replace

from rig.broken.registry import breaks
from seamline.llm import Finish, LlmError, TextDelta, ToolCallDelta, Usage
from seamline_plugins.llm import openai_chat


class Http(openai_chat.OpenAIChat):
    """A correct provider. A subclass breaks it by changing a request, a chunk or an error."""

    suite = "HttpLlmSuite"
    change_request = change_chunk = change_error = staticmethod(lambda value: value)

    @classmethod
    def install(cls, ctx, config):
        cls(ctx, config.routes).register()

    async def stream(self, request):
        try:
            async with aclosing(super().stream(self.change_request(request))) as chunks:
                async for chunk in chunks:
                    yield self.change_chunk(chunk)
        except LlmError as error:
            raise self.change_error(error) from None


def change_chunks(kind, change):
    return staticmethod(lambda chunk: change(chunk) if isinstance(chunk, kind) else chunk)


@breaks("the_whole_request_is_sent", "lacks ['Be brief.']")
class ForgetsTheSystemPrompt(Http):
    change_request = staticmethod(lambda request: replace(request, system=""))


@breaks("the_whole_request_is_sent", "the same for any model")
class HasOneModel(Http):
    change_request = staticmethod(lambda request: replace(request, model="fixed"))


@breaks("the_whole_request_is_sent", "lacks ['Where to look.']")
class LosesTheSchemas(Http):
    change_request = staticmethod(
        lambda request: replace(request, tools=[replace(t, parameters={}) for t in request.tools])
    )


@breaks("the_history_keeps_its_shape", "whoever said")
class KnowsOnlyUsers(Http):
    change_request = staticmethod(
        lambda request: replace(request, messages=[replace(m, role="user") for m in request.messages])
    )


@breaks("a_declared_option_is_never_dropped", "temperature=0 is not sent")
class DropsZero(Http):
    change_request = staticmethod(lambda request: replace(request, temperature=request.temperature or None))


@breaks("a_declared_option_is_never_dropped", "with top_p as without")
class DropsAnOption(Http):
    change_request = staticmethod(lambda request: replace(request, top_p=None))


@breaks("a_garbled_reply_is_a_failure", "a piece was skipped")
class SkipsWhatItCannotRead(Http):
    async def stream(self, request):
        yield TextDelta("Do ")
        with suppress(LlmError):
            async for chunk in super().stream(request):
                yield chunk
        yield Finish("stop")


@breaks("text_arrives_unchanged", "the text was")
class StripsText(Http):
    change_chunk = change_chunks(TextDelta, lambda chunk: replace(chunk, text=chunk.text.strip()))


@breaks("tool_calls_arrive_whole", "the calls was")
class MergesCalls(Http):
    change_chunk = change_chunks(ToolCallDelta, lambda chunk: replace(chunk, index=77))


@breaks("a_reply_that_hit_its_limit_says_so", "was 'stop'")
class AlwaysStops(Http):
    change_chunk = change_chunks(Finish, lambda chunk: Finish("stop"))


@breaks("usage_is_counted_once", "was (100, 40, 5)")
class CountsTheCacheTwice(Http):
    change_chunk = change_chunks(Usage, lambda usage: replace(usage, input=usage.input + usage.cache_read))


@breaks("a_cut_reply_is_a_failure", "should raise LlmError")
class FinishesAnyway(Http):
    async def stream(self, request):
        with suppress(LlmError):
            async for chunk in super().stream(request):
                yield chunk
            return
        yield Finish("stop")


@breaks("refusals_have_their_codes", "should be 'AUTH'")
class HasOneCode(Http):
    change_error = staticmethod(lambda error: LlmError("SERVER", error.message))


@breaks("the_servers_wait_is_passed_on", "retry_after was None")
class LosesTheWait(Http):
    change_error = staticmethod(lambda error: LlmError(error.code, error.message))


@breaks("a_server_that_is_down_is_a_transport_error", "has the key in it")
class ShowsTheKey(Http):
    def change_error(self, error):
        return error.reworded(f"cannot reach ?key={self.routes['test'].api_key.get_secret_value()}")


@breaks("headers_are_sent", "User-Agent was")
class HasAnotherName(Http):
    headers = {"user-agent": "python-httpx"}


@breaks("cancelling_closes_the_connection", "the connection stayed open")
class ReadsOnInTheBackground(Http):
    patience = 2

    async def stream(self, request):
        chunks, stream = asyncio.Queue(), super().stream(replace(request, session=None))

        async def read():
            async for chunk in stream:
                chunks.put_nowait(chunk)

        self.reading = asyncio.create_task(read())
        while True:
            yield await chunks.get()


@breaks("requests_at_once_stay_apart", "the replies was")
class KeepsTheReplyOnItself(Http):
    async def stream(self, request):
        self.text = ""
        async for chunk in super().stream(request):
            self.text += getattr(chunk, "text", "")
        yield TextDelta(self.text)
        yield Finish("stop")
