"""Asks the model how to change the files that it has read, and turns each answer into ordinary calls."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from seamline._util import Json
from seamline.agent import Step
from seamline.llm import Llm
from seamline_plugins.agent.constrained_calls import text_edits
from seamline_plugins.agent.constrained_calls.progress import Progress
from seamline_plugins.agent.constrained_calls.questions import Field, ask
from seamline_plugins.agent.constrained_calls.task_kind import TaskKind

REWRITE_CHARACTERS = 800  # Up to this size, the model may write a file's whole text. A longer copy would have slips.
MAX_CHOICES = 300  # A server needs time to compile a long list of choices.
ANOTHER_FILE = "another file"

_EXPLANATION = Field("what exactly must change")


class Plan(NamedTuple):
    """Calls to make for the model."""

    thought: str
    calls: list[tuple[str, Json]]


async def ask_for_edit(llm: Llm, step: Step, progress: Progress, kind: TaskKind, is_retry: bool) -> Plan | None:
    """Return a plan with one edit, or with none if the answer is unusable. Return None if no file that was read suits.

    A small model replaces a line well, but adds text best by writing a small file again.
    """
    files, failure, is_adding = progress.whole_files, "", kind == "add"
    if kind == "fix" and progress.commands and (last := progress.commands[-1]).result.is_error:
        failure = f"The command {last.argument('command')} fails with:\n{_fenced(last.result.text)}"
    is_small = max(map(len, files.values())) <= REWRITE_CHARACTERS
    if is_small and is_adding != is_retry:
        fields = {"new_content": Field("the complete file after the change")}
    elif is_adding and not is_retry:
        anchor = Field("the last line before the addition", _unique_lines(files))
        fields = {"last_line": anchor, "new_lines": Field("the lines to add")}
    else:
        old_line = Field("the line to replace", _unique_lines(files) if is_retry else None)
        fields = {
            "old_line": old_line,
            "new_lines": Field("the same line, with the addition" if is_adding else "what replaces it"),
        }
    path = Field("the file to change", [*files, ANOTHER_FILE])
    answer = await ask(llm, step, _show(files), failure, explanation=_EXPLANATION, path=path, **fields)
    if not answer or answer["path"] not in files:
        return None
    content = files[answer["path"]]
    if "new_content" in fields:
        changed = text_edits.rewrite(content, answer["new_content"], is_adding=is_adding)
    elif "last_line" in fields:
        changed = text_edits.insert_after_line(content, answer["last_line"], answer["new_lines"])
    else:
        changed = text_edits.replace_line(content, answer["old_line"], answer["new_lines"], is_adding=is_adding)
        if changed is None and is_adding:  # The model has left out the line that it was to keep.
            changed = text_edits.insert_json_member(content, answer["old_line"], answer["new_lines"])
    if changed is None or changed == content or text_edits.breaks_syntax(answer["path"], content, changed):
        return Plan(answer["explanation"], [])
    return Plan(
        answer["explanation"], [("edit", {"path": answer["path"], **text_edits.smallest_edit(content, changed)})]
    )


async def ask_for_new_file(llm: Llm, step: Step, progress: Progress) -> Plan | None:
    fields = {"path": Field("the name of the new file"), "content": Field("the complete text of the file")}
    if not (answer := await ask(llm, step, _show(progress.whole_files), **fields)):
        return None
    arguments = {"path": answer["path"], "content": text_edits.as_file_text(answer["content"])}
    return Plan("I will create the file.", [("write", arguments)])


async def ask_for_replacement(llm: Llm, step: Step, task: str) -> tuple[str, str] | None:
    """Return the old and the new text. Many files may change, so both must be the user's own words."""
    answer = await ask(llm, step, old=Field("the old name or text"), new=Field("the new name or text"))
    old, new = (answer["old"], answer["new"]) if answer else ("", "")
    return (old, new) if old and new and old != new and old in task and new in task else None


def replace_in_files(files: Mapping[str, str], old: str, new: str) -> Plan:
    calls = []
    for path, content in files.items():
        changed = re.sub(text_edits.word_pattern(old), lambda _: new, content)
        if changed != content:
            is_plain = changed == content.replace(old, new)
            edit = (
                {"old": old, "new": new, "replace_all": True}
                if is_plain
                else text_edits.smallest_edit(content, changed)
            )
            calls.append(("edit", {"path": path, **edit}))
    return Plan(f"I will replace {old} with {new}.", calls)


def _unique_lines(files: Mapping[str, str]) -> list[str] | None:
    counts = Counter(line.strip() for content in files.values() for line in content.splitlines())
    lines = [line for line, count in counts.items() if line and count == 1]
    return lines if 0 < len(lines) <= MAX_CHOICES else None


def _show(files: Mapping[str, str]) -> str:
    return "".join(f"{path}:\n{_fenced(content)}" for path, content in files.items())


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", text))])
    return f"{fence}\n{text.removesuffix(chr(10))}\n{fence}\n\n"
