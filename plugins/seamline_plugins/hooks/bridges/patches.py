"""Codex changes files with patches, so that is how its hooks see `write` and `edit`."""

import re

from seamline._util import Json

_PATCH = re.compile(r"\*\*\* Begin Patch\n\*\*\* (Add|Update) File: ([^\n]*)\n(.*)\*\*\* End Patch\s*", re.DOTALL)


def of_write(input: Json, workspace: str) -> Json:
    content = str(input.get("content", ""))
    return _patch("Add", input, workspace, _marked("+", content.removesuffix("\n")) if content else "")


def of_edit(input: Json, workspace: str) -> Json:
    hunk = f"@@\n{_marked('-', str(input.get('old', '')))}{_marked('+', str(input.get('new', '')))}"
    return _patch("Update", input, workspace, hunk)


def as_write(input: Json) -> Json:
    path, lines = _parsed(input, "Add", "+")
    return {"path": path, "content": "".join(f"{line[1:]}\n" for line in lines)}


def as_edit(input: Json) -> Json:
    path, lines = _parsed(input, "Update", " +-")
    old, new = ("\n".join(line[1:] for line in lines if line[0] != other) for other in "+-")
    return {"path": path, "old": old, "new": new}


def _marked(mark: str, text: str) -> str:
    return "".join(f"{mark}{line}\n" for line in text.split("\n"))


def _patch(verb: str, input: Json, workspace: str, body: str) -> Json:
    path = str(input.get("path", "")).removeprefix(f"{workspace}/").replace("\n", "\\n")
    return {"command": f"*** Begin Patch\n*** {verb} File: {path}\n{body}*** End Patch\n"}


def _parsed(input: Json, verb: str, marks: str) -> tuple[str, list[str]]:
    if (patch := _PATCH.fullmatch(str(input.get("command")))) and patch[1] == verb:
        lines = re.sub(r"\A@@.*\n", "", patch[3]).split("\n")[:-1]
        if all(line.startswith(tuple(marks)) for line in lines):
            return patch[2], lines
    raise ValueError(f'it must stay a patch with one "{verb} File" and one hunk')
