"""How full the window is, in tokens."""

from collections.abc import Sequence
from dataclasses import replace

from seamline.agent import Step
from seamline.llm import Llm, Message


class Gauge:
    """An estimate can be far too low, as with Chinese or with reasoning that is sent back.

    So the server's last count is heeded, and estimates for parts of the history are scaled to agree with it.
    """

    def __init__(self, llm: Llm, step: Step) -> None:
        self._llm, self._bare = llm, replace(step.template, system="", tools=())
        messages, (counted, count) = step.session.history.messages, step.session.history.measured
        self.fixed = llm.estimate_tokens(step.template)  # The system prompt and the tools.
        estimate = self.estimate(messages)
        self.size = max(self.fixed + estimate, count + self.estimate(messages[counted:]))
        self._scale = (self.size - self.fixed) / max(1, estimate)

    def estimate(self, messages: Sequence[Message]) -> int:
        return self._llm.estimate_tokens(replace(self._bare, messages=messages))

    def tokens(self, messages: Sequence[Message]) -> int:
        return round(self.estimate(messages) * self._scale)
