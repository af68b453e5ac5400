"""Chooses the calls that Seamline makes for a constrained model: reads, and the edits that the model describes."""

import posixpath
import re

from seamline.agent import Step
from seamline.fs import Fs
from seamline.llm import Llm
from seamline_plugins.agent.constrained_calls import edits
from seamline_plugins.agent.constrained_calls.edits import Plan
from seamline_plugins.agent.constrained_calls.files import exists, find_named_files, read_small_files
from seamline_plugins.agent.constrained_calls.progress import SHELLS, Progress, relative_path, written_files
from seamline_plugins.agent.constrained_calls.task_kind import EVERYWHERE, TaskKind
from seamline_plugins.agent.constrained_calls.text_edits import word_pattern

MAX_QUESTIONS = 4
MAX_SEARCHED_NAMES = 3
_EDITS = ("fix", "change", "add")


class Planner:
    """Plans for one turn. Where it has no plan, the model chooses the next call."""

    def __init__(self, llm: Llm, fs: Fs, progress: Progress, kind: TaskKind) -> None:
        self.llm = llm
        self.fs = fs
        self.progress = progress
        self.kind = kind
        self.has_shown_named_files = False
        self.has_searched = False
        self.questions = 0
        self.replacement: tuple[str, str] | None = None
        self.searched_files: list[str] = []  # The files that the last search has matched.
        self.unsuitable_files: set[str] = set()  # The model has found no edit for these.

    @property
    def has_found_no_edit(self) -> bool:
        """Whether the model has seen files and had nothing to change, as when the task is already done."""
        return bool(self.unsuitable_files)

    async def next_plan(self, step: Step) -> Plan | None:
        if self.kind in ("run", "fix") and (plan := self._add_interpreter()):
            return plan
        # If only a test was refused, the fix can still be made.
        if self.progress.was_change_denied or self.kind in ("run", "move"):
            return None
        if plan := await self._show_files(step):
            return plan
        if self.kind == "question":
            return self._search()
        # Either of the next two may find that the task is of another kind.
        if self.kind == "replace" and (plan := await self._replace(step)):
            return plan
        if self.kind == "create" and (plan := await self._create(step)):
            return plan
        return await self._edit(step) if self.kind in _EDITS else None

    def _add_interpreter(self) -> Plan | None:
        """Repeat a command whose script could not start. A small model takes the tool's name for the interpreter."""
        last = self.progress.actions[-1] if self.progress.has_just_failed else None
        if not (last and last.call.name == "bash" and (interpreter := last.missing_interpreter)):
            return None
        arguments = {**(last.call.input or {}), "command": f"{interpreter} {last.argument('command')}"}
        return Plan("A script needs its interpreter.", [("bash", arguments)])

    async def _show_files(self, step: Step) -> Plan | None:
        progress, thought = self.progress, "I will look at the file first."
        last = progress.actions[-1] if progress.actions and not progress.has_just_failed else None
        if not self.has_shown_named_files:
            self.has_shown_named_files = True
            paths = await find_named_files(self.fs, step.session, progress.task, with_imports=self.kind == "fix")
        elif last and last.call.name == "edit":
            thought, paths = "I will check my change.", [last.path]
        elif last and last.call.name == "grep" and self.kind in (*_EDITS, "replace"):
            paths = self.searched_files = re.findall(r"(?m)^([^\[\n:][^\n:]*):\d+:", last.result.text)
        else:
            return None
        paths = [
            path for path in await read_small_files(self.fs, step.session, paths) if path not in progress.whole_files
        ]
        return Plan(thought, [("read", {"path": path}) for path in paths]) if paths else None

    def _search(self) -> Plan | None:
        """Search for the names in a question. A small model tends to guess a file's name from them."""
        progress = self.progress
        if self.has_searched or progress.files or not (progress.actions or progress.is_about_the_workspace):
            return None
        self.has_searched = True
        pattern = "|".join(map(word_pattern, progress.unseen_names[:MAX_SEARCHED_NAMES]))
        return Plan("I will search for the name.", [("grep", {"pattern": pattern})]) if pattern else None

    async def _create(self, step: Step) -> Plan | None:
        if self.questions or self.progress.changes:
            return None
        self.questions += 1
        plan = await edits.ask_for_new_file(self.llm, step, self.progress)
        if plan and relative_path(step.session.history, plan.calls[0][1]) in self.progress.whole_files:
            self.kind = "add"
            return None
        return plan

    async def _replace(self, step: Step) -> Plan | None:
        """Replace a text, if the task leaves no doubt about the files: those that it names, or else all."""
        progress = self.progress
        if not (self.questions or progress.changes):
            self.questions += 1
            old, new = replacement = await edits.ask_for_replacement(self.llm, step)
            if old and old in progress.task and await exists(self.fs, step.session, old):
                self.kind = "move"
                return None
            # Many files may change, so both texts must be the user's own words.
            if old == new or not all(each and each in progress.task for each in replacement):
                self.kind = "change"
                return None
            words = (word.rstrip(".") for word in re.findall(r"[\w@./+-]+", progress.task))
            paths = {
                word for word in words if re.search("[./]", word) and not any(word in each for each in replacement)
            }
            shown = {name for path in progress.whole_files for name in (path, f"./{path}", posixpath.basename(path))}
            if re.search(edits.NARROWS, progress.task) or not paths <= shown:
                return None
            self.replacement = replacement
            if not paths or progress.task_matches(EVERYWHERE):
                return Plan("I will find the text.", [("grep", {"pattern": word_pattern(old)})])
        pending, self.replacement = self.replacement, None
        if not (pending and progress.whole_files.keys() >= set(self.searched_files)):
            return None
        plan = edits.replace_in_files(progress.whole_files, *pending)
        return plan if plan.calls else None

    async def _edit(self, step: Step) -> Plan | None:
        """Ask for the first edit, and for another each time that the edit or its test has failed."""
        progress = self.progress
        has_edited = progress.edits or any(written_files(each.argument("command")) for each in progress.changes)
        if has_edited and not (self.kind == "fix" and progress.has_just_failed):
            return None
        has_shell = any(tool.name in SHELLS for tool in step.template.tools)
        if self.kind == "fix" and has_shell and progress.needs_a_run and not (progress.commands or progress.was_denied):
            return None  # The error comes first. Without it, a small model guesses at the cause.
        is_retry = progress.has_just_failed and progress.actions[-1].call.name == "edit"
        tried = [each.call.input for each in (*progress.failures, *progress.edits)]
        while self.questions < MAX_QUESTIONS and progress.whole_files.keys() - self.unsuitable_files:
            self.questions += 1
            plan = await edits.ask_for_edit(self.llm, step, progress, self.kind, is_retry)
            if plan and plan.calls and plan.calls[0][1] not in tried:
                return plan
            if is_retry or not plan:
                self.unsuitable_files |= progress.whole_files.keys()
            is_retry = True
        return None
