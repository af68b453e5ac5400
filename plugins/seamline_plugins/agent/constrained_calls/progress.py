"""What has happened in the current turn."""

import posixpath
import re
from bisect import bisect_left
from collections import Counter
from typing import NamedTuple

from seamline._util import Json, event_types
from seamline.llm import ToolCall, ToolResult
from seamline.sessions import History
from seamline.tools import Tools

SHELLS = ("bash", "pwsh")
PLANNED = "planned_"  # The start of the id of a call that Seamline made for the model.
REFUSED = "This call did not run."  # The start of the result of a change that would have damaged a file.
NO_MATCHES = "No matches."  # A line of the result of `grep` or `glob`.
TASK_CHARACTERS = 2000  # Guesses about a task read only this much, since the rest is usually pasted text.
_NOTE = r"(?m)^\[.*\.\]\Z"  # `read` ends with a note if the text is not all of the file.
_ABOUT_THE_WORKSPACE = (
    r"\w\.[a-z]\w{0,5}\b|(?<!\S)\.\w|[a-z]/(?!\w)|(?i:\b(files?|folders?|codebase|workspace|readme|makefile|dockerfile"
    r"|everywhere|defined|(the|this|my|our) (project|repo(sitory)?|director(y|ies)|tests?|code|app))\b)"
)
_INTERPRETERS = {"py": "python3", "sh": "bash", "js": "node", "rb": "ruby", "pl": "perl", "php": "php"}
_MENTIONS_A_RUN = (  # Whoever reports a crash has run the program.
    r"(?i)\b(run|running|ran|tests?|pytest|(python3?|node|ruby|perl|php|bash|sh) \S+\.\w+)\b|\w\.\w+ (to )?pass(es)?\b"
    r"|\btraceback\b|\w\.\w+ (\w+ )?(crash|dies|fails|blows up|(throws|raises|gives|with) an? \w*(error|exception))"
)
_NAME_IN_CODE = (  # Not a path, and not a kind of file, as in "the JavaScript files".
    r"(?<![\w./-])(?:[A-Za-z][^\W_]*_\w+|[A-Z]?[a-z]+[A-Z]\w*|\w{3,}(?=\(\)))(?![\w/-]|\.\w| (?:file|folder|director))"
)
_WRITES_TO = r"""(?:>|\btee(?: -a)?) *["']?([\w./-]*\.\w+)|\bsed -\w*i.* ["']?([\w./-]*\.\w+)"""
_ONLY_LOOKS = (
    r"(?!.*(>|-delete|-exec|xargs|\btee\b|&&|;|\n))"  # A guess, which is no guard.
    r"\s*(ls|cat|head|tail|grep|rg|find|pwd|echo|wc|which|file|stat|git (status|diff|log))\b"
)


def relative_path(history: History, arguments: Json | None) -> str:
    """Return the argument `path`, relative to the workspace if it is inside."""
    return posixpath.normpath(str((arguments or {}).get("path", ""))).removeprefix(f"{history.cwd}/")


def written_files(command: str) -> list[str]:
    """Guess which files a command writes. This is no guard."""
    return [redirected or edited for redirected, edited in re.findall(_WRITES_TO, command[:TASK_CHARACTERS])]


class Action(NamedTuple):
    call: ToolCall
    result: ToolResult
    path: str

    def argument(self, name: str) -> str:
        return str((self.call.input or {}).get(name, ""))

    @property
    def missing_interpreter(self) -> str | None:
        """The program that the command should have begun with, if the shell could not start a script by its name."""
        script = re.fullmatch(r"(\S+\.(\w+))( [^;&|\n]*)?", self.argument("command"))  # No other part may run twice.
        causes = ("command not found", "Permission denied")
        if script and any(f": {script[1]}: {cause}" in self.result.text for cause in causes):
            return _INTERPRETERS.get(script[2])
        return None


class Progress:
    """The calls of one turn. It keeps them, since a compaction takes calls out of the history."""

    def __init__(self, history: History, tools: Tools) -> None:
        self._history, self._tools = history, tools
        self._next_seq = history.turn_start.seq if history.turn_start else 0
        self.task = history.asked[0].text if history.asked else ""
        self.replies = 0
        self.actions: list[Action] = []
        self.failures: list[Action] = []
        self.commands: list[Action] = []  # Those that ran, whether or not they failed.
        self.changes: list[Action] = []  # The calls that worked and may have changed something, commands among them.
        self.edits: list[Action] = []  # The changes that are not commands.
        self.files: set[str] = set()  # The paths that were read.
        self.whole_files: dict[str, str] = {}  # The text of each file that was read in one page, and not edited since.
        self.has_refused_edit = False  # Whether a change was refused as damaging, with no change since.
        self.unmade_edits: set[str] = set()  # The paths whose planned edit has failed, and that are unchanged since.
        self.was_denied = False
        self.was_change_denied = False  # Whether a call other than a command was refused.
        self._has_run = False  # Whether a command has run since the last edit.
        self._counts = Counter[tuple[str, str, str]]()  # Of each call with its result, since the last edit.
        self.update()

    def update(self) -> None:
        """Read the calls that are new in the history."""
        history, calls = self._history, dict[str, ToolCall]()
        denied = {each.get("id") for each in history.recall(event_types.TOOL_DENIED)}
        for message in history.messages[bisect_left(history.seqs, self._next_seq) :]:
            self.replies += message.role == "assistant"
            calls |= {call.id: call for call in message.tool_calls}
            for block in message.content:
                if isinstance(block, ToolResult) and block.id in calls:
                    action = Action(calls[block.id], block, relative_path(history, calls[block.id].input))
                    self._add(action, block.is_error and block.id in denied)
        self._next_seq = history.seq + 1

    def _add(self, action: Action, is_denied: bool) -> None:
        call, result, command = action.call, action.result, action.argument("command")
        self.actions.append(action)
        self._counts[call.name, call.arguments, result.text] += 1
        self.was_denied |= is_denied
        self.was_change_denied |= is_denied and call.name not in SHELLS
        if call.name in SHELLS and not is_denied:
            self.commands.append(action)
            self._has_run = True
        if result.is_error:
            self.failures.append(action)
            self.has_refused_edit |= result.text.startswith(REFUSED)
            if call.name == "edit" and call.id.startswith(PLANNED):
                self.unmade_edits.add(action.path)
        elif call.name == "read":
            self.files.add(action.path)
            if len(call.input or ()) == 1 and result.text and not re.search(_NOTE, result.text):
                self.whole_files[action.path] = result.text
        elif not (self._tools.is_read_only(call.name) or re.match(_ONLY_LOOKS, command)):
            self.changes.append(action)
            self.has_refused_edit = False
            self.unmade_edits -= {path for path in self.unmade_edits if path == action.path or path in command}
            if call.name not in SHELLS:
                self.edits.append(action)
                self.whole_files.pop(action.path, None)
                self._counts.clear()
                self._has_run = False

    @property
    def has_just_failed(self) -> bool:
        return bool(self.actions) and self.actions[-1].result.is_error

    @property
    def has_just_checked(self) -> bool:
        """Whether the last call read a file for the model, to show the outcome of an edit."""
        last = self.actions[-2:]
        return bool(self.edits) and last[0] is self.edits[-1] is not last[-1] and last[-1].call.id.startswith(PLANNED)

    @property
    def has_missed_its_first_search(self) -> bool:
        """Whether the only call so far is a search that found nothing. A small model's first guess is often poor."""
        if len(self.actions) != 1 or (only := self.actions[0]).call.name not in ("grep", "glob"):
            return False
        return bool(only.argument("pattern").strip("*/")) and NO_MATCHES in only.result.text.splitlines()

    @property
    def unseen_names(self) -> list[str]:
        """The names in the task, such as `parseDate` or `max_size`, that no call has looked for or shown."""
        names = dict.fromkeys(re.findall(_NAME_IN_CODE, self.task[:TASK_CHARACTERS]))
        seen = [text for each in self.actions for text in (each.result.text, each.argument("command"))]
        seen += [each.argument("pattern") for each in self.actions if each.call.name == "grep"]
        return [name for name in names if not any(name in text for text in seen)]

    @property
    def needs_a_run(self) -> bool:
        """Whether the files as they are now are untested. A program that nobody has run may have unwanted effects."""
        return not self._has_run and (bool(self.commands) or self.task_matches(_MENTIONS_A_RUN))

    @property
    def repeated_tools(self) -> set[str]:
        """The tools that have given the same result twice since the last edit."""
        return {name for (name, *_), count in self._counts.items() if count > 1}

    @property
    def is_about_the_workspace(self) -> bool:
        """A guess: the task has something like a file's name, or an English word such as "project"."""
        return self.task_matches(_ABOUT_THE_WORKSPACE)

    def task_matches(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.task[:TASK_CHARACTERS].strip()))
