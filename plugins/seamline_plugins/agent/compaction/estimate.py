"""Estimates how many tokens of the context window a step would use."""

from collections.abc import Sequence
from dataclasses import replace

from seamline.agent import Step
from seamline.llm import Llm, Message
from seamline_plugins._shared.window import SMALL_WINDOW, cautious_tokens, texts_of


class ContextEstimate:
    """The size of a step's request, in tokens.

    A raw estimate can be far too low, as with Chinese or with reasoning that is sent back. So `size` also uses the
    server's last count, and `tokens` scales raw estimates to agree with `size`. A small `window` has no
    room for such an error, so there the messages that the server has not counted get a cautious estimate.
    """

    def __init__(self, llm: Llm, step: Step, window: int | None = None) -> None:
        self._llm, self._empty_request = llm, replace(step.template, system="", tools=())
        messages, (message_count, server_tokens) = step.session.history.messages, step.session.history.measured
        self.fixed = llm.estimate_tokens(replace(step.request, messages=()))  # The system prompt and the tools.
        raw = self.raw_tokens(messages)
        uncounted = self.raw_tokens(messages[message_count:])
        if window and window <= SMALL_WINDOW:
            uncounted = max(uncounted, cautious_tokens(texts_of(messages[message_count:])))
        self.size = max(self.fixed + raw, (server_tokens or self.fixed) + uncounted)
        self._scale = (self.size - self.fixed) / max(1, raw)

    def raw_tokens(self, messages: Sequence[Message]) -> int:
        return self._llm.estimate_tokens(replace(self._empty_request, messages=messages))

    def tokens(self, messages: Sequence[Message]) -> int:
        return round(self.raw_tokens(messages) * self._scale)
