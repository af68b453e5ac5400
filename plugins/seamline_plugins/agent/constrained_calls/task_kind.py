"""Finds what kind of task the user has given. The kind decides which calls the model is offered."""

import json
import re
from dataclasses import replace
from typing import Literal

from seamline.agent import Step
from seamline.llm import Llm
from seamline_plugins.agent.constrained_calls.progress import TASK_CHARACTERS, Progress
from seamline_plugins.agent.constrained_calls.questions import Field, ask

TaskKind = Literal["question", "run", "fix", "change", "add", "create", "replace", "move", "other"]

_VERBS: dict[str, TaskKind] = {
    "Answer": "question",
    "Run": "run",
    "Fix": "fix",
    "Change": "change",
    "Add": "add",
    "Create": "create",
    "Rename": "replace",
    "Move": "move",
    "Delete": "move",
    "Chat": "other",
}
_EXAMPLES = {
    "The font in theme.css is too small, we want 18px.": "Change the font size to 18px",
    "What do I get if I start dice.rb?": "Run dice.rb",
    "tmp says nothing, so it should be subtotal in till.go and bill.go.": "Rename tmp to subtotal",
    "Have a look at mail.cfg and tell me the sender.": "Answer who the sender is",
    "pool.js could use a method close().": "Add the method close",
    "The spelling of fotos.html is wrong. Make it photos.html.": "Rename fotos.html to photos.html",
    "node sync.js stops with an exception.": "Fix the exception in sync.js",
    "who owns this site? probably in site.toml": "Answer who owns the site",
    "I need a hosts.txt with alpha and beta in it.": "Create hosts.txt",
    "Write a script today.sh that shows the date.": "Create today.sh",
}
# A small model restates a request far better than it chooses a label. The schema ends the reply after the verb.
_PROMPT = (
    f"Restate the user's request as a short order. Start the order with one of these verbs: {', '.join(_VERBS)}."
    "\n\nExamples:" + "".join(f"\n{task}\n{json.dumps({'order': order})}" for task, order in _EXAMPLES.items())
)
_ONLY_ASKS = r"(?is)\A(why|what|which|where|when|who|how(?! about)|is(?! it possible)|should)\b(?:(?![.?!]\s).)*\?\Z"
_ASKS_FOR_OUTPUT = r"(?i)\A(what|which)\b.*\b(outputs?|prints?|results?|shows?|says?|gives?|get|produces?)\b"
_WANTS_A_FILE = r"(?i)\b(make|need|want|write|missing) an? (new )?[\w/-]*\.\w+\b(?! (to|in|into|call)\b)"
EVERYWHERE = r"(?i)\b(everywhere|throughout|across|(all|every) (the )?(files?|occurrences?|places?|mentions?))\b"
_MOVES_A_FILE = r"(?i)(?:please,? )?(rename|move|delete) (?:the file )?[\w./*-]*[./][\w*]+( (in)?to [\w./-]+)?\.?"
_NAMES_FILES = r"(?i)\w\.\w|(?<!\S)\.\w|/|\b(files?|folders?|director(y|ies))\b"
_INSIDE_A_FILE = r"(?i)\b(from|in|inside|of) \S+\.\w"  # Only for deleting, since a file is moved "from" a place.
_PART_OF_A_FILE = r"(?i)\b(function|class|method|import|paragraph|section|line|call|comment)s?\b(?![./])|\.\w+'s |\(\)"
_NAMING = r"(?i)\b(rename|(the|its|wrong) name|file ?name|be (called|named))\b"
_PLACE_OR_NEW_FILE = r"(?i)\b(in|inside|from|and|with|an?) [\w/-]+\.[a-z]|\b(copy|new|into|save)\b"
_BRINGS_ITS_TEXT = r":\s|\n"  # As in "Fix the grammar: we was there."


async def ask_task_kind(llm: Llm, step: Step, progress: Progress) -> TaskKind:
    if verb := re.fullmatch(_MOVES_A_FILE, progress.task[:TASK_CHARACTERS].strip()):
        return _correct_kind(verb[1].title(), progress)
    step = replace(step, template=replace(step.template, system=_PROMPT))
    answer = await ask(llm, step, order=Field("", list(_VERBS)))
    return _correct_kind(answer["order"], progress) if answer else "other"


def _correct_kind(verb: str, progress: Progress) -> TaskKind:
    """Tell apart the kinds that one verb covers. In a language other than English, the model's word decides."""
    kind, matches = _VERBS[verb], progress.task_matches
    if kind == "question" and matches(r"(?i)\Awhat(.s| is) the output of\b") and progress.is_about_the_workspace:
        return "run"
    if matches(_ONLY_ASKS) and not (kind == "run" and matches(_ASKS_FOR_OUTPUT)):  # As in "How do I run it?"
        return "question"
    if kind == "add" and matches(_WANTS_A_FILE):
        return "create"
    if kind in ("fix", "change") and _may_rename_a_file(progress):
        return "replace"  # That becomes a move if the old name is a file's.
    if kind == "change" and (matches(EVERYWHERE) or matches(r"(?i)\brename\b")):
        return "replace"
    is_inside = matches(_PART_OF_A_FILE) or (verb == "Delete" and matches(_INSIDE_A_FILE))
    if kind == "move" and (is_inside or not matches(_NAMES_FILES)):
        return "change"
    needs_no_file = kind == "create" or (kind in ("fix", "change", "add") and matches(_BRINGS_ITS_TEXT))
    return "other" if needs_no_file and not progress.is_about_the_workspace else kind


def _may_rename_a_file(progress: Progress) -> bool:
    """Return whether the task speaks of naming and has just two file names, neither of them the place of a text."""
    names = set(re.findall(r"[\w/-]+\.[a-z]\w*", progress.task[:TASK_CHARACTERS]))
    return len(names) == 2 and progress.task_matches(_NAMING) and not progress.task_matches(_PLACE_OR_NEW_FILE)
