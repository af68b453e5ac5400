"""Converts between the `lsp` seam's types and the protocol's messages, which allow several forms of most values."""

import re
from collections.abc import Iterator
from typing import Any, Literal
from urllib.parse import quote, unquote, urlsplit

from seamline.lsp import Diagnostic, Document, Location, Position, Symbol

_KINDS_IN_ORDER = (
    "file, module, namespace, package, class, method, property, field, constructor, enum, interface, function, "
    "variable, constant, string, number, boolean, array, object, key, null, enum member, struct, event, operator, "
    "type parameter"
)
SYMBOL_KINDS = dict(enumerate(_KINDS_IN_ORDER.split(", "), start=1))
_SEVERITIES: dict[object, Literal["warning", "information", "hint"]] = {2: "warning", 3: "information", 4: "hint"}


def path_to_uri(path: str) -> str:
    return "file://" + quote(path, errors="surrogateescape")


def uri_to_path(uri: str) -> str:
    """Return a local URI's path, or any other URI unchanged. Compare paths, since servers escape URIs differently."""
    parts = urlsplit(uri, allow_fragments=False)
    is_local = parts.scheme == "file" and parts.netloc in ("", "localhost")
    return unquote(parts.path, errors="surrogateescape") if is_local else uri


def document_params(document: Document) -> dict[str, Any]:
    return {"textDocument": {"uri": path_to_uri(document.path)}}


def position_params(document: Document, position: Position) -> dict[str, Any]:
    """Return the parameters for a position. The protocol counts from 0, in UTF-16 code units."""
    line = re.split(r"\r\n?|\n", document.text, maxsplit=position.line)[position.line - 1]
    units = len(line[: position.column - 1].encode("utf-16le")) // 2
    return document_params(document) | {"position": {"line": position.line - 1, "character": units}}


def parse_locations(result: Any) -> list[Location]:
    return [_location(each) for each in ([result] if isinstance(result, dict) else _as_list(result))]


def parse_hover(result: Any) -> str:
    return "" if result is None else _markup(result["contents"]).strip()


def parse_symbols(result: Any, path: str, container: str = "") -> Iterator[Symbol]:
    """Yield the symbols of a flat list, or of the symbol tree of the file at `path`."""
    for each in _as_list(result):
        match each:
            case {"name": str(name), "location": location}:
                yield Symbol(name, _kind(each), _location(location), str(each.get("containerName") or ""))
            case {"name": str(name), "selectionRange": span} | {"name": str(name), "range": span}:
                yield Symbol(name, _kind(each), Location(path, _line(span)), container)
                yield from parse_symbols(each.get("children"), path, name)
            case _:
                raise ValueError("not a symbol")


def parse_diagnostics(items: Any) -> list[Diagnostic]:
    diagnostics = []
    for item in _as_list(items):
        line, message, code = _line(item["range"]), _markup(item["message"]), str(item.get("code") or "")
        diagnostics.append(Diagnostic(line, _SEVERITIES.get(item.get("severity"), "error"), message, code))
    return diagnostics


def _as_list(result: Any) -> list[Any]:
    if not isinstance(result, list | None):
        raise ValueError("not a list")
    return result or []


def _kind(symbol: dict[str, Any]) -> str:
    return SYMBOL_KINDS.get(symbol.get("kind", 0), "symbol")


def _line(span: Any) -> int:
    match span:
        case {"start": {"line": int(line)}} if line >= 0:
            return line + 1
    raise ValueError("not a range")


def _location(value: Any) -> Location:
    match value:
        case {"targetUri": str(uri), "targetSelectionRange": span} | {"uri": str(uri), "range": span}:
            return Location(uri_to_path(uri), _line(span))
        case {"uri": str(uri)}:  # A symbol of the workspace may name only its file.
            return Location(uri_to_path(uri), 1)
    raise ValueError("not a location")


def _markup(contents: Any) -> str:
    match contents:
        case {"language": str(language), "value": str(code)}:
            return f"```{language}\n{code}\n```"
        case str(text) | {"value": str(text)}:
            return text
    return "\n\n".join(filter(None, map(_markup, _as_list(contents))))
