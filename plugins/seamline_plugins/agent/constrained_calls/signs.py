"""Finds the signs, in a reply or an error, that a model cannot call tools by itself."""

import re
from typing import NamedTuple

from seamline.agent import Step
from seamline.llm import LlmError, Reply
from seamline.tools import Tools
from seamline_plugins._shared.text_calls import is_text_call
from seamline_plugins.agent.constrained_calls.progress import Progress


class Sign(NamedTuple):
    reason: str  # For the log.
    description: str  # For the user. It follows the model's name.
    is_sure: bool  # A reply with an unsure sign may be a good answer.


NO_TOOLS = Sign("no-tools", "has no tool calls on its server", True)
BAD_CALL = Sign("bad-call", "made a call that its server could not parse", True)
EMPTY = Sign("empty", "gave no answer and made no call", True)
TEXT_CALL = Sign("text-call", "wrote a call as text", True)
NO_ACTION = Sign("no-action", "answered without doing the task", False)

_REFUSES_TOOLS = (
    r"(?i)(not|n't) support (tools|tool (use|calling)|function calling)\W*$|cannot take tools"
    r"|\b(tool use|(tool|function) calling) is not (supported|enabled)\b(?! with)"
    r"|requires --(enable-auto-tool-choice|jinja)|no endpoints found that support tool"
)
_IS_AN_ORDER = (
    r"(?i)\A(please,? |(can|could) you )?(fix|change|set|add|update|rename|remove|delete|move|run|replace|turn)\b"
)


def sign_of_error(error: LlmError) -> Sign | None:
    return BAD_CALL if error.code == "BAD_CALL" else NO_TOOLS if re.search(_REFUSES_TOOLS, error.message) else None


def find_sign(reply: Reply, step: Step, tools: Tools) -> Sign | None:
    if reply.message.tool_calls:
        return None
    if not (text := reply.message.text).strip():
        return EMPTY if reply.finish == "stop" else None
    if is_text_call(text, step.request):
        return TEXT_CALL
    progress = Progress(step.session.history, tools)
    if progress.has_just_failed:
        return NO_ACTION
    if progress.changes:
        return None
    if is_text_call(text, step.request, in_code=True):
        return NO_ACTION
    has_only_explained = not progress.actions or "```" in text
    return (
        NO_ACTION
        if has_only_explained and (progress.is_about_the_workspace or progress.task_matches(_IS_AN_ORDER))
        else None
    )
