"""Asks the model how to change the files that it has read, and turns each answer into ordinary calls."""

import re
from collections import Counter
from collections.abc import Mapping
from itertools import zip_longest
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

NARROWS = (  # The words with which a task limits where a text is replaced.
    r"(?i)\b(except|exclud\w+|not|only|other than|apart|besides|but|unless|leave|keep"
    r"|under|folders?|director\w+)\b|n't\b(?! like)"
)

_EXPLANATION = Field("what exactly must change")
_TEST_FILE = r"(?i)(?<![a-z])(tests?|check|verify|spec)(?![a-z])"
_FAILED_ASSERTION = r"(?i)\bAssertionError\b|\bassertion\b.{0,200}\bfailed\b|\nE +assert\b"
_BLAMES_THE_TEST = (
    r"(?i)(test|assert|expect|check|verify|spec)[\w./]{0,60}( in \S+| value)? (is|are) (wrong|incorrect|out|stale)"
    r"|\b(fix|correct|update|change) (the )?(failing )?(test|assert|expect|check|verify|spec)"
)


class Plan(NamedTuple):
    """Calls to make for the model."""

    thought: str
    calls: list[tuple[str, Json]]


async def ask_for_edit(llm: Llm, step: Step, progress: Progress, kind: TaskKind, is_retry: bool) -> Plan | None:
    """Return a plan with one edit, or with none if the answer is unusable. Return None if no file that was read suits.

    A small model replaces a line well, but adds text best by writing a small file again.
    """
    files, is_adding = progress.whole_files, kind == "add"
    before, after = _show(files), ""
    if kind == "fix" and progress.commands and (last := progress.commands[-1]).result.is_error:
        after = f"The command {last.argument('command')} fails with:\n{_fenced(last.result.text)}"
        if tests := _failing_tests(progress, last.result.text):  # A small model would bend the test to the bug.
            files = {path: text for path, text in files.items() if path not in tests}
            before, after = "" if is_retry else _show(tests), f"{after}The bug is in {_show(files)}"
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
    answer = await ask(llm, step, before, after, explanation=_EXPLANATION, path=path, **fields)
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
    if changed is None or changed == content or text_edits.new_syntax_error(answer["path"], content, changed):
        return Plan(answer["explanation"], [])
    edit = text_edits.smallest_edit(content, changed)
    if renaming := _find_renaming(progress, edit["old"], edit["new"]):
        return replace_in_files(progress.whole_files, *renaming)
    return Plan(answer["explanation"], [("edit", {"path": answer["path"], **edit})])


def _failing_tests(progress: Progress, output: str) -> dict[str, str]:
    """Return the files that have been read and whose assertion fails, if there is other code to blame."""
    if not re.search(_FAILED_ASSERTION, output) or progress.task_matches(_BLAMES_THE_TEST):
        return {}
    files = progress.whole_files
    tests = {path: text for path, text in files.items() if re.search(_TEST_FILE, path) and path in output}
    return tests if len(tests) < len(files) else {}


def _find_renaming(progress: Progress, old: str, new: str) -> tuple[str, str] | None:
    """Return the old and the new name, if an edit renames a definition as the user asked. Its uses must follow."""
    pairs = {(a, b) for a, b in zip_longest(re.split(r"(\w+)", old), re.split(r"(\w+)", new), fillvalue="") if a != b}
    if len(pairs) != 1 or progress.task_matches(NARROWS):
        return None
    [names] = pairs
    if not all(name.isidentifier() and progress.task_matches(text_edits.word_pattern(name)) for name in names):
        return None
    name, text = names[0], "\n".join(progress.whole_files.values())
    definition = rf"(?m)\b(?:def|class|func|function|fn|const|let|var) {name}\b|^{name} *="
    if not re.search(definition, old) or len(re.findall(definition, text)) > 1:
        return None
    # After a dot, the word may be another object's, as in json.load. The new name may be in use.
    return None if re.search(rf"(?<!self)\.{name}\b|\b{names[1]}\b", text) else names


async def ask_for_new_file(llm: Llm, step: Step, progress: Progress) -> Plan | None:
    fields = {"path": Field("the name of the new file"), "content": Field("the complete text of the file")}
    if not (answer := await ask(llm, step, _show(progress.whole_files), **fields)):
        return None
    arguments = {"path": answer["path"], "content": text_edits.as_file_text(answer["content"])}
    return Plan("I will create the file.", [("write", arguments)])


async def ask_for_replacement(llm: Llm, step: Step) -> tuple[str, str]:
    """Return the old and the new text. They are empty if the model gives no answer."""
    answer = await ask(llm, step, old=Field("the old name or text"), new=Field("the new name or text"))
    return (answer["old"], answer["new"]) if answer else ("", "")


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
