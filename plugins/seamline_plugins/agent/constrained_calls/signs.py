"""Finds the signs, in a reply or an error, that a model cannot call tools by itself."""

import posixpath
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from seamline._util import event_types
from seamline.agent import Step
from seamline.llm import LlmError, Reply, ToolCall, ToolResult
from seamline.sessions import History
from seamline.tools import Call, Tools
from seamline_plugins._shared.text_calls import is_text_call
from seamline_plugins.agent.constrained_calls.progress import (
    NO_MATCHES,
    SHELLS,
    TASK_CHARACTERS,
    Progress,
    relative_path,
    written_files,
)


class Sign(NamedTuple):
    reason: str  # For the log.
    description: str  # For the user. It follows the model's name.
    is_sure: bool  # A reply with an unsure sign may be a good answer.


NO_TOOLS = Sign("no-tools", "has no tool calls on its server", True)
BAD_CALL = Sign("bad-call", "made a call that its server could not parse", True)
EMPTY = Sign("empty", "gave no answer and made no call", True)
TEXT_CALL = Sign("text-call", "wrote a call as text", True)
NO_ACTION = Sign("no-action", "answered without doing the task", False)
BLIND_EDIT = Sign("blind-edit", "tried to change a file without looking at it", False)
BAD_SYNTAX = Sign("bad-syntax", "tried to make a change that breaks a file's syntax", False)
STUCK = Sign("stuck", "keeps making calls that fail or find nothing new", False)

STUCK_REPLIES = 3  # Two searches in a row that find nothing are common, and often right.

_Calls = list[tuple[ToolCall, ToolResult]]

_REFUSES_TOOLS = (
    r"(?i)(not|n't) support (tools|tool (use|calling)|function calling)\W*$|cannot take tools"
    r"|\b(tool use|(tool|function) calling) is not (supported|enabled)\b(?! with)"
    r"|requires --(enable-auto-tool-choice|jinja)|no endpoints found that support tool"
)
_VERB = r"(fix|change|set|add(?! up)|update|rename|remove|delete|move|run(?! through)|replace|turn)\b"
_PLEASE = r"(please,? |(can|could|would) you (please )?)?"
_STARTS_WITH_AN_ORDER = rf"(?i)\A{_PLEASE}{_VERB}"
_HAS_AN_ORDER = (  # Only for a task about files. "Turn it into a headline" and "Make a list" ask for an answer.
    rf"(?im)(^|[.!?,:;] (so )?){_PLEASE}((find|figure|work|look|see|check|open|read) [^,;?\n]{{,80}} (and|then) )?"
    rf"((?!turn (it|this|that|them) into)({_VERB}|(correct|repair|bump|switch|append|insert|edit|execute)\b)"
    r"( (it|this|that|them|the|an?|its|my|our|all|both)\b| [\w/-]*\.[a-z]| \"|[.!]?$)"
    r"|(make|get) [^,;?\n]{,80} (pass|work|working|succeed)\b|(create|make) (an? )?(new )?(file |[\w/-]*\.[a-z]))"
)
_NEEDS_NO_CHANGE = r"(?i)\b(already|no changes?|nothing to|there (are|is|were|was) no(ne)?|left it|unchanged)\b"


def sign_of_error(error: LlmError) -> Sign | None:
    return BAD_CALL if error.code == "BAD_CALL" else NO_TOOLS if re.search(_REFUSES_TOOLS, error.message) else None


def find_sign(reply: Reply, step: Step, tools: Tools) -> Sign | None:
    if reply.message.tool_calls:
        return STUCK if reply.finish != "length" and _is_stuck(step.session.history) else None
    if not (text := reply.message.text).strip():
        return EMPTY if reply.finish == "stop" else None
    if is_text_call(text, step.request):
        return TEXT_CALL
    progress = Progress(step.session.history, tools)
    is_an_order = progress.task_matches(_STARTS_WITH_AN_ORDER) or (
        progress.is_about_the_workspace and progress.task_matches(_HAS_AN_ORDER)
    )
    needs_no_change = is_an_order and bool(re.search(_NEEDS_NO_CHANGE, text))
    if progress.has_just_failed or (progress.has_missed_its_first_search and not needs_no_change):
        return NO_ACTION
    if progress.changes or progress.replies < step.number:  # A compaction may have taken a change out of sight.
        return None
    if is_text_call(text, step.request, in_code=True) or (is_an_order and not (progress.commands or needs_no_change)):
        return NO_ACTION
    if {each.call.name for each in progress.actions} == {"glob"} and progress.unseen_names:
        return NO_ACTION  # A list of files does not say what is in them.
    has_only_explained = not progress.actions or "```" in text or reply.finish == "length"
    return NO_ACTION if has_only_explained and (is_an_order or progress.is_about_the_workspace) else None


def _is_stuck(history: History) -> bool:
    """Return whether the model has repeated a failing call, or has got nothing from its last replies.

    A command that fails tells the model something, and a call that is denied would be denied under constraints too.
    """
    steps = [*islice(_latest_steps(history), STUCK_REPLIES + 1)]

    def is_wasted(call: ToolCall, result: ToolResult, earlier: list[_Calls]) -> bool:
        if result.is_error:
            denials = history.recall(event_types.TOOL_DENIED)
            return call.name not in SHELLS and all(each.get("id") != call.id for each in denials)
        same = [other for step in earlier for other, old in step if old.content == result.content]
        if call.name == "read":  # Two files may have the same text.
            return any(other.arguments == call.arguments for other in same)
        return call.name in ("grep", "glob") and bool(same or NO_MATCHES in result.text.splitlines())

    def has_wasted_replies(count: int) -> bool:
        calls = ((*each, steps[age + 1 :]) for age, step in enumerate(steps[:count]) for each in step)
        return len(steps) >= count and all(is_wasted(*each) for each in calls)

    failures = [{(call.name, call.arguments) for call, result in step if result.is_error} for step in steps[:2]]
    is_repeat = len(failures) == 2 and bool(failures[0] & failures[1])
    return has_wasted_replies(1 if is_repeat else STUCK_REPLIES)


def _latest_steps(history: History) -> Iterator[_Calls]:
    """Yield the calls and results of this turn's replies, from the latest reply back to one that has no calls."""
    start, results = history.turn_start.seq if history.turn_start else 0, dict[str, ToolResult]()
    for seq, message in zip(reversed(history.seqs), reversed(history.messages), strict=True):
        if seq < start or (message.role == "assistant" and not message.tool_calls):
            return
        results |= {block.id: block for block in message.content if isinstance(block, ToolResult)}
        if message.tool_calls:
            yield [(call, results[call.id]) for call in message.tool_calls if call.id in results]


def find_blind_edit(call: Call) -> str | None:
    """Return the path of a file that the call changes unseen. A guess that happens to match can ruin the file."""
    history, command = call.session.history, str(call.input.get("command", ""))
    if call.name == "edit":
        path = relative_path(history, call.input)
        return None if _has_seen(history, path, str(call.input.get("old", ""))) else path
    if call.name not in SHELLS or not history.asked or command in (task := history.asked[0].text[:TASK_CHARACTERS]):
        return None
    paths = (relative_path(history, {"path": target}) for target in written_files(command))
    return next((path for path in paths if path in task and not _has_seen(history, path)), None)


def _has_seen(history: History, path: str, old: str | None = None) -> bool:
    """Return whether the model has been shown the file, or the passage `old`. With no `old`, any passage counts."""
    name, results = posixpath.basename(path), dict[str, ToolResult]()
    earlier = reversed(history.messages)
    next((message for message in earlier if message.role == "assistant"), None)  # Skips the reply that is running.
    for message in earlier:
        found = {block.id: block for block in message.content if isinstance(block, ToolResult)}
        shown = [message.text] if message.role == "user" else [each.text for each in found.values()]
        if old and len(old.split()) > 1 and any(old in text for text in shown):  # One word may be only a name.
            return True
        results |= found
        for call in message.tool_calls:
            if call.name == "glob" or not (result := results.get(call.id)) or result.is_error:
                continue
            if call.name in ("read", "write") and relative_path(history, call.input) == path:
                return True
            has_passage = old is None or (old and old in result.text)
            if has_passage and (name in call.arguments or f"{name}:" in result.text):
                return True
    return False
