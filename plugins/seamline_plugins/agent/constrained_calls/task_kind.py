"""Finds what kind of task the user has given. The kind decides which calls the model is offered."""

import re
from dataclasses import replace
from typing import Literal

from seamline.agent import Step
from seamline.llm import Llm
from seamline_plugins.agent.constrained_calls.progress import TASK_CHARACTERS, Progress
from seamline_plugins.agent.constrained_calls.questions import Field, ask

TaskKind = Literal["question", "run", "fix", "change", "add", "create", "replace", "move", "other"]

# A small model names a task's verb well. It does worse if it must match the task to a definition.
_ACTIONS: dict[str, TaskKind] = {
    "question": "question",
    "chat": "other",
    "run": "run",
    "fix": "fix",
    "change": "change",
    "add": "add",
    "create": "create",
    "rename": "replace",
    "move": "move",
    "delete": "move",
}
_ONLY_ASKS = r"(?is)\A(why|what|which|where|when|who|how(?! about))\b(?:(?![.?!]\s).)*\?\Z"
EVERYWHERE = r"(?i)\b(everywhere|throughout|across|(all|every) (the )?(files?|occurrences?|places?|mentions?))\b"
_MOVES_A_FILE = r"(?i)(?:please,? )?(rename|move|delete) (?:the file )?[\w./*-]*[./][\w*]+( (in)?to [\w./-]+)?\.?"
_NAMES_FILES = r"(?i)\w\.\w|(?<!\S)\.\w|/|\b(files?|folders?|director(y|ies))\b"
_INSIDE_A_FILE = r"(?i)\b(from|in|inside|of) \S+\.\w"
_PART_OF_A_FILE = r"(?i)\b(function|class|method|import|paragraph|section|line|call|comment)s?\b(?![./])|\.\w+'s |\(\)"
_NAMING = r"(?i)\b(rename|(the|its|wrong) name|be (called|named))\b"
_PLACE_OR_NEW_FILE = r"(?i)\b(in|inside|from|and|with|an?) [\w/-]+\.[a-z]|\b(copy|new|into|save)\b"
_BRINGS_ITS_TEXT = r":\s|\n"  # As in "Fix the grammar: we was there."


async def ask_task_kind(llm: Llm, step: Step, progress: Progress) -> TaskKind:
    if verb := re.fullmatch(_MOVES_A_FILE, progress.task[:TASK_CHARACTERS].strip()):
        return _correct_kind(verb[1].lower(), progress)
    system = f"Name the action that the user asks for: {', '.join(_ACTIONS)}."
    step = replace(step, template=replace(step.template, system=system))
    answer = await ask(llm, step, action=Field("", list(_ACTIONS)))
    return _correct_kind(answer["action"], progress) if answer else "other"


def _correct_kind(action: str, progress: Progress) -> TaskKind:
    """Tell apart the kinds that one verb covers. In a language other than English, the model's word decides."""
    kind, matches = _ACTIONS[action], progress.task_matches
    if kind != "run" and (kind == "question" or matches(_ONLY_ASKS) or (action == "chat" and matches(r"\?"))):
        return "run" if matches(r"(?i)\boutput of\b") and progress.is_about_the_workspace else "question"
    if kind in ("fix", "change") and _may_rename_a_file(progress):
        return "replace"  # That becomes a move if the old name is a file's.
    if action == "change" and (matches(EVERYWHERE) or matches(r"(?i)\brename\b")):
        return "replace"
    is_inside = matches(_PART_OF_A_FILE) or (action == "delete" and matches(_INSIDE_A_FILE))
    if kind == "move" and (is_inside or not matches(_NAMES_FILES)):
        return "change"
    needs_no_file = action == "create" or (action in ("fix", "change", "add") and matches(_BRINGS_ITS_TEXT))
    return "other" if needs_no_file and not progress.is_about_the_workspace else kind


def _may_rename_a_file(progress: Progress) -> bool:
    """Return whether the task speaks of naming and has just two file names, neither of them the place of a text."""
    names = set(re.findall(r"[\w/-]+\.[a-z]\w*", progress.task[:TASK_CHARACTERS]))
    return len(names) == 2 and progress.task_matches(_NAMING) and not progress.task_matches(_PLACE_OR_NEW_FILE)
