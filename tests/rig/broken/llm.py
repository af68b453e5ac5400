"""Broken providers of `llm`."""

import asyncio
from contextlib import suppress
from pathlib import Path

from rig.broken.registry import breaks
from seamline.llm import Capabilities, Finish, TextDelta


class Model:
    suite = "LlmSuite"

    @classmethod
    def install(cls, ctx, config):
        ctx.llm.register(["own"], cls())

    async def stream(self, request):
        yield TextDelta("Hello.")
        yield Finish("stop")


@breaks("composing_has_no_side_effects", "writing")
class WritesInApply(Model):
    def __init__(self):
        Path("started").touch()


@breaks("a_reply_follows_the_grammar", "without a Finish")
class NeverFinishes(Model):
    async def stream(self, request):
        yield TextDelta("Hello.")


@breaks("cancelling_leaves_nothing_running", "a task was left running")
class LeavesATask(Model):
    async def stream(self, request):
        self.reading = asyncio.create_task(asyncio.sleep(60))
        yield TextDelta("Hello.")
        self.reading.cancel()
        yield Finish("stop")


@breaks("a_reply_follows_the_grammar", "ignored its cancellation")
class IgnoresCancellations(Model):
    timeout = 0.3

    async def stream(self, request):
        for _ in range(2):
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(60)
        yield Finish("stop")


@breaks("an_option_is_taken_or_unsupported", "it declares maxTokens")
class MisspellsAnOption(Model):
    def capabilities(self, route, model):
        return Capabilities(options=["maxTokens"])


@breaks("another_models_history_is_taken", "KeyError: 'tool' (")
class KnowsTwoRoles(Model):
    def stream(self, request):
        [{"user": "U", "assistant": "A"}[message.role] for message in request.messages]
        return super().stream(request)


@breaks("the_only_failure_is_an_llm_error", "UnicodeEncodeError")
class EncodesStrictly(Model):
    def stream(self, request):
        request.messages[-1].text.encode()
        return super().stream(request)


@breaks("it_can_be_described_and_measured", "a thousand are 7")
class CountsNothing(Model):
    def estimate_tokens(self, request):
        return 7
