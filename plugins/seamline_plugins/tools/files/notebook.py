"""Shows a Jupyter notebook as its cells, and edits the source of a cell without rewriting the rest of the file."""

import json
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from seamline.text import counted, well_formed
from seamline.tools import ToolError
from seamline_plugins.tools.files.checks import as_utf8, encode_as
from seamline_plugins.tools.files.edit_hints import NotFound
from seamline_plugins.tools.files.replace import (
    Change,
    Edit,
    Edited,
    Span,
    apply_changes,
    find_changes,
    replace_text,
    with_lf,
)

MAX_OUTPUT_CHARACTERS = 2000  # For each cell.
_HEADING = re.compile(r"(?m)^\[(Cell \d+: \w+|Output)\]$")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_EMBEDDED = re.compile(r"(?<=;base64,)[A-Za-z0-9+/=]{200,}")
_JSON_TEXT = re.compile(r'":\s*\S|\\[n"]')  # A key with its value, or an escape. A mere word could be one of the keys.
_PUNCTUATION = re.compile(r"[\s,:]*")


class Notebook:
    """A notebook in format 4. `view` is what the model reads."""

    def __init__(self, content: bytes) -> None:
        self.content, self.json = content, as_utf8(content).decode()
        cells = json.loads(self.json.removeprefix("\ufeff"))["cells"]
        self.sources = [_joined(cell["source"]) for cell in cells]
        self.spans: list[Span] = []  # Where each source is in the view.
        pieces, size = [], 0
        for number, (cell, source) in enumerate(zip(cells, self.sources, strict=True), 1):
            heading, shown = f"[Cell {number}: {cell['cell_type']}]\n", _EMBEDDED.sub("...", with_lf(source))
            self.spans.append((size + len(heading), size + len(heading) + len(shown)))
            pieces.append(f"{heading}{shown}\n{_outputs(cell.get('outputs') or [])}")
            size += len(pieces[-1])
        self.view = "".join(pieces) or "[The notebook has no cells.]"

    def edit(self, edit: Edit) -> Edited:
        """Change the cells' sources. JSON that no source has is sought in the file, which must stay a notebook."""
        edit = edit._replace(old=well_formed(edit.old), new=well_formed(edit.new))
        if not edit.old:
            raise ToolError("old is empty. To add to a cell, give its last line as old, and repeat that line in new.")
        if edit.old != edit.new and (_HEADING.search(edit.old) or _HEADING.search(edit.new)):
            advice = "Give only text of one cell in old and new. To add or remove a cell, use a command."
            raise ToolError(f"{edit.name} was not changed, since [Cell] and [Output] lines are not in it. {advice}")
        try:
            try:
                return self._edit_sources(edit)
            except NotFound:
                if not (edit.old.endswith("\n") and edit.old.strip()):
                    raise
                # In the view, a cell's last line has a line break that its source lacks.
                return self._edit_sources(edit._replace(old=edit.old[:-1], new=edit.new.removesuffix("\n")))
        except NotFound:
            if not (_JSON_TEXT.search(edit.old) and with_lf(edit.old) in with_lf(self.json)):
                raise
        edited = replace_text(self.content, edit)
        if not parse_notebook(edit.name, edited.content):
            advice = "Copy old from a cell, as read shows it."
            raise ToolError(f"{edit.name} was not changed, since it would no longer be a valid notebook. {advice}")
        return edited

    def _edit_sources(self, edit: Edit) -> Edited:
        starts = [start for start, _ in self.spans]

        def is_in_source(span: Span) -> bool:
            index = bisect_right(starts, span[0]) - 1
            return index >= 0 and span[1] <= self.spans[index][1]

        changes, is_loose = find_changes(self.view, edit, is_in_source)
        by_cell: dict[int, list[Change]] = defaultdict(list)
        for start, end, new in changes:
            index = bisect_right(starts, start) - 1
            by_cell[index].append((start - starts[index], end - starts[index], new))
        pieces, done = [], 0
        cells_at = dict(_members(self.json, self.json.index("{")))["cells"][0]
        for index, (_, (cell_at, _)) in enumerate(_members(self.json, cells_at)):
            if index in by_cell:
                source = self.sources[index]
                start, end = dict(_members(self.json, cell_at))["source"]
                edited = apply_changes(source, _in_full_source(with_lf(source), by_cell[index], edit.name))
                pieces += [self.json[done:start], _encode_like(self.json[start:end], edited)]
                done = end
        content = "".join([*pieces, self.json[done:]]).encode()
        return Edited(encode_as(self.content, content, edit.name), len(changes), is_loose)


def is_notebook_name(path: str) -> bool:
    return path.lower().endswith(".ipynb")


def parse_notebook(path: str, content: bytes) -> Notebook | None:
    """Return None for any other file. A broken notebook, as after a merge conflict, is ordinary text."""
    if is_notebook_name(path):
        with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return Notebook(content)
    return None


def _joined(text: str | list[str]) -> str:
    return well_formed("".join(text))


def _outputs(outputs: list[dict[str, Any]]) -> str:
    text = _EMBEDDED.sub("...", _COLOUR.sub("", "\n".join(_output(each).rstrip("\n") for each in outputs)))
    # A progress bar draws its line again after each CR.
    text = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n")).replace("\0", "")
    if (extra := len(text) - MAX_OUTPUT_CHARACTERS) > 100:
        half = MAX_OUTPUT_CHARACTERS // 2
        text = f"{text[:half]}\n[{counted(extra, 'character')} of output left out.]\n{text[-half:]}"
    return f"[Output]\n{text}\n" if text else ""


def _output(output: dict[str, Any]) -> str:
    if output.get("output_type") == "error":
        return _joined("\n".join(output.get("traceback") or [f"{output.get('ename')}: {output.get('evalue')}"]))
    data = output.get("data") or {}
    text = _joined(output.get("text") or data.get("text/markdown") or data.get("text/plain") or "")
    hidden = [kind for kind in data if not kind.startswith("text/") or not text]
    return "\n".join(filter(None, [text, f"[Not shown: {', '.join(hidden)}]" * bool(hidden)]))


def _in_full_source(source: str, changes: list[Change], name: str) -> list[Change]:
    """Move changes from a source as it is shown, without embedded data, to the whole source."""
    moved, shift, embedded = [], 0, _EMBEDDED.finditer(source)
    data = next(embedded, None)
    for start, end, new in changes:
        while data and data.start() - shift + len("...") <= start:
            shift, data = shift + len(data[0]) - len("..."), next(embedded, None)
        if data and data.start() - shift < end:
            raise ToolError(f"{name} was not changed, since old covers embedded data. Change only the text beside it.")
        moved.append((start + shift, end + shift, new))
    return moved


def _members(text: str, at: int) -> Iterator[tuple[str, Span]]:
    """Yield the key and the span of each value in the valid JSON object or array at `at`. An array's keys are empty."""
    decode, is_object, key = json.JSONDecoder().raw_decode, text[at] == "{", ""

    def skip(at: int) -> int:
        return next(_PUNCTUATION.finditer(text, at)).end()

    at = skip(at + 1)
    while text[at] not in "]}":
        if is_object:
            key, end = decode(text, at)
            at = skip(end)
        end = decode(text, at)[1]
        yield key, (at, end)
        at = skip(end)


def _encode_like(before: str, source: str) -> str:
    """Write a source as JSON in the layout of the JSON that it replaces, so that a diff shows only the change."""
    escapes = before.isascii() and not _joined(json.loads(before)).isascii()
    if before.startswith('"'):
        return json.dumps(source, ensure_ascii=escapes)
    inside = before[1:-1]
    opening, closing = inside[: len(inside) - len(inside.lstrip())], inside[len(inside.rstrip()) :]
    lines = [json.dumps(line, ensure_ascii=escapes) for line in re.findall(r".*\n|.+", source)]
    return f"[{opening}{f',{opening}'.join(lines)}{closing}]" if lines else "[]"
