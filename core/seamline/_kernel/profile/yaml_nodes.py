"""Parses YAML into nodes that know their file and line.

Scalars stay text here. The setting that receives `no` or `1.10` decides later what the value means.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

import yaml

from seamline._util import variables

MAX_BYTES = 4 << 20
MAX_DEPTH = 64
MAX_VALUES = 200_000
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Origin(NamedTuple):
    source: str
    line: int = 0

    def __str__(self) -> str:
        return f"{self.source}:{self.line}" if self.line else self.source


class Problems(dict[tuple[Origin, str], None]):
    """Collects errors, so that all of them are reported at once."""

    def add(self, origin: Origin, message: str) -> None:
        self[origin, message] = None

    def lines(self) -> list[str]:
        return [f"{origin}: {message}" for origin, message in sorted(self, key=lambda problem: problem[0])]


class Node(NamedTuple):
    value: str | list[Node] | dict[str, Node] | None
    origin: Origin
    style: Literal["plain", "quoted", "blank"] = "quoted"


def entries_of(node: Node | None) -> dict[str, Node]:
    """Return a mapping's entries. Any other node has no entries."""
    return node.value if node and isinstance(node.value, dict) else {}


def node_of(value: Any, origin: Origin) -> Node:
    """Convert a Python value to a node, as if a profile held the value. Variables in it are not expanded."""
    if isinstance(value, Mapping):
        return Node({str(key): node_of(item, origin) for key, item in value.items()}, origin)
    if isinstance(value, list | tuple):
        return Node([node_of(item, origin) for item in value], origin)
    if isinstance(value, bool | int | float):
        return Node(str(value).lower(), origin, "plain")
    return Node(None if value is None else variables.escape(str(value)), origin)


def merge(old: Node | None, new: Node) -> Node:
    """Lay `new` over `old`. Mappings merge key by key, null deletes a key, and anything else is replaced."""
    if not isinstance(new.value, dict):
        return new
    entries = dict(entries_of(old))
    for key, node in new.value.items():
        if node.value is None:
            entries.pop(key, None)
        else:
            entries[key] = merge(entries.get(key), node)
    return Node(entries, new.origin)


def parse(content: bytes | str, source: str, problems: Problems) -> Node | None:
    """Return the document in `content`, or None if the document is empty or unreadable."""
    if len(content) > MAX_BYTES:
        problems.add(Origin(source), f"this is larger than {MAX_BYTES >> 20} MiB. Split it, and use extends.")
        return None
    try:
        return _Reader(yaml.parse(content, _LOADER), source, problems).document()
    except _BadYaml as error:
        problems.add(*error.args)
    except yaml.MarkedYAMLError as error:
        problems.add(*_syntax_problem(error, content, source))
    except (yaml.reader.ReaderError, UnicodeError) as error:
        before = content[: getattr(error, "position", 0)]
        line = 1 + (before.count(b"\n") if isinstance(before, bytes) else before.count("\n"))
        problems.add(Origin(source, line), "this is not UTF-8 text, or holds a control character. Save it as UTF-8.")
    return None


def _syntax_problem(error: yaml.MarkedYAMLError, content: bytes | str, source: str) -> tuple[Origin, str]:
    # The parser's own message quotes the line, which may hold a secret.
    index = error.problem_mark.line if error.problem_mark else 0
    lines = content.splitlines() if isinstance(content, bytes) else []
    line = b"".join(lines[index : index + 1])
    if isinstance(content, str):
        fix = "A value that starts with [, { or a quote is read as YAML. If it is text, put all of it in double quotes."
    elif b"\t" in line:
        fix = "Indent with spaces, not tabs."
    elif b"\xc2\xa0" in b"".join(lines[max(0, index - 1) : index + 1]):
        fix = "Replace the no-break spaces on this line or the one above with ordinary ones."
    elif line.startswith(b"```"):
        fix = "Remove the lines of backticks that were copied with it."
    elif b"${" in line:
        fix = 'Inside { } or [ ], put a variable in quotes: "${NAME}".'
    else:
        fix = "Check the indentation, and put text that has a colon or a bracket, or starts with *, in quotes."
    start = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
    return Origin(source, index + 1), f"invalid YAML: {error.problem}{start}. {fix}"


class _BadYaml(Exception):
    """Stops the reading of a file. The arguments are an origin and a message."""


class _Reader:
    def __init__(self, events: Iterator[yaml.Event], source: str, problems: Problems) -> None:
        self.events = events
        self.source = source
        self.problems = problems
        self.anchors: dict[str, Node] = {}
        self.values = 0
        self.characters = 0

    def document(self) -> Node | None:
        nodes = (self.node(event, 0) for event in self.events if isinstance(event, yaml.NodeEvent))
        documents = (node for node in nodes if node.value is not None)
        first = next(documents, None)
        if second := next(documents, None):
            raise _BadYaml(second.origin, 'a second YAML document starts here. Remove the "---", or use extends.')
        return first

    def node(self, event: yaml.Event, depth: int) -> Node:
        assert isinstance(event, yaml.NodeEvent)
        origin = Origin(self.source, event.start_mark.line + 1 if event.start_mark else 0)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise _BadYaml(origin, "this alias has no anchor above it. If it is text, put it in quotes.")
            self.count_copy(self.anchors[event.anchor], origin, depth)
            return self.anchors[event.anchor]
        self.count(getattr(event, "value", ""), origin, depth)
        tag = getattr(event, "tag", None)
        if tag not in (None, "tag:yaml.org,2002:str"):
            raise _BadYaml(origin, 'YAML tags are not allowed. If this is text that starts with "!", put it in quotes.')
        if isinstance(event, yaml.ScalarEvent):
            node = _scalar(event.value, origin, plain=not (event.style or tag))
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Node(list(self.children(depth)), origin)
        else:
            node = Node(self.entries(depth), origin)
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def children(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield self.node(event, depth + 1)

    def entries(self, depth: int) -> dict[str, Node]:
        inherited: dict[str, Node] = {}
        own: dict[str, Node] = {}
        children = self.children(depth)
        for key, node in zip(children, children, strict=True):
            if not isinstance(key.value, str):
                self.problems.add(key.origin, "a key must be text. Put it in quotes.")
            elif key.value == "<<" and key.style == "plain":
                for parent in node.value if isinstance(node.value, list) else [node]:
                    if isinstance(parent.value, dict):
                        inherited = parent.value | inherited
                    else:
                        self.problems.add(key.origin, '"<<" takes a mapping, or a list of mappings.')
            elif key.value in own:
                first = own[key.value].origin
                self.problems.add(key.origin, f'the key "{key.value}" is already set at {first}. Keep one of the two.')
            else:
                own[key.value] = node._replace(origin=key.origin)
        return inherited | own

    def count(self, text: str, origin: Origin, depth: int) -> None:
        self.values += 1
        self.characters += len(text)
        if depth > MAX_DEPTH:
            raise _BadYaml(origin, f"this is nested more than {MAX_DEPTH} levels deep. Flatten it.")
        if self.values > MAX_VALUES or self.characters > MAX_BYTES:
            limits = f"{MAX_VALUES:,} values or {MAX_BYTES >> 20} MiB of text"
            raise _BadYaml(origin, f"with its aliases expanded, this file has more than {limits}. Make it smaller.")

    def count_copy(self, node: Node, origin: Origin, depth: int) -> None:
        """Count everything that an alias expands to, so that a short file cannot expand without limit."""
        if isinstance(node.value, dict):
            self.count("".join(node.value), origin, depth)
            children = list(node.value.values())
        else:
            self.count(node.value if isinstance(node.value, str) else "", origin, depth)
            children = node.value if isinstance(node.value, list) else []
        for child in children:
            self.count_copy(child, origin, depth + 1)


def _scalar(text: str, origin: Origin, plain: bool) -> Node:
    if not plain:
        return Node(text, origin)
    if not text:
        return Node(None, origin, "blank")
    return Node(None if text in ("null", "Null", "NULL", "~") else text, origin, "plain")
