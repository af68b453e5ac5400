"""What the model reads about searchable tools: the list of servers, and tools' definitions, each within a size."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any

from seamline.llm import ToolSpec
from seamline.text import one_line
from seamline.wire import SchemaRules, fit_tool_schema
from seamline_plugins.tools.tool_search.ranking import ACTION_WORDS, server_of, words

MAX_LIST_CHARACTERS = 1_500
MAX_TOPICS = 5
SUMMARY_CHARACTERS = 100


def list_servers(tools: Sequence[ToolSpec]) -> str:
    """Return each server with its count. If there is room, add the words that its tools' names use most."""
    by_server = defaultdict[str, list[str]](list)
    for tool in tools:
        by_server[server_of(tool.name) or "other"].append(tool.name)
    topics = {server: _topics(server, names) for server, names in by_server.items()}
    for count in (MAX_TOPICS, 2, 0):
        about = {server: ", ".join(each[:count]) for server, each in topics.items()}
        items = [f"{server} ({len(by_server[server])}{text and ': '}{text})" for server, text in about.items()]
        if sum(len(item) + 2 for item in items) <= MAX_LIST_CHARACTERS:
            break
    return _join(items, "; ", MAX_LIST_CHARACTERS) or "none"


def name_tools(opening: str, names: Sequence[str], room: int) -> str:
    return f"{opening}\n{_join(names, ', ', room - len(opening))}"


def define_tools(opening: str, tools: Sequence[ToolSpec], most: int, room: int, limit: int) -> tuple[str, list[str]]:
    """Define the first tools, and name the others. Also returns the names of the tools that are defined.

    The first definition may exceed `room`, since a tool cannot be used without it. Past `limit`, its prose is cut.
    """
    parts = [opening]
    for tool in tools[:most]:
        text = _define(tool)
        if sum(map(len, parts)) + len(text) > room * 0.85:  # The rest is for the names of the other tools.
            if parts[1:]:
                break
            for length in (200, 60, 0):
                text = _define(tool, length) if len(text) > limit * 0.85 else text
        parts.append(text)
    defined = [tool.name for tool in tools[: len(parts) - 1]]
    if others := [f"{t.name}: {one_line(t.description, SUMMARY_CHARACTERS)}" for t in tools[len(defined) :]]:
        left = max(room - sum(map(len, parts)), room // 8)
        parts.append("More tools. Search for a name to get its parameters.\n" + _join(others, "\n", left))
    return "\n\n".join(parts), defined


def _define(tool: ToolSpec, max_prose: int | None = None) -> str:
    schema, description = tool.parameters, tool.description.strip()
    with suppress(ValueError):  # Some servers repeat all their definitions in each tool.
        schema = fit_tool_schema(schema, SchemaRules())[0]
    if max_prose is not None:
        schema, description = _shorten(schema, max_prose), one_line(description, SUMMARY_CHARACTERS + max_prose)
    return f"## {tool.name}\n{description}\nParameters: {json.dumps(schema, ensure_ascii=False, separators=(',', ':'))}"


def _shorten(value: Any, length: int) -> Any:
    if isinstance(value, list):
        return [_shorten(each, length) for each in value]
    if not isinstance(value, dict):
        return value
    rest = {key: _shorten(each, length) for key, each in value.items()}
    if isinstance(prose := rest.get("description"), str):  # Otherwise it is a parameter of that name.
        del rest["description"]
        return rest | {"description": one_line(prose, length)} if length else rest
    return rest


def _topics(server: str, names: Sequence[str]) -> list[str]:
    skipped = {*ACTION_WORDS, *words(server), "api", "all", "from", "for", "with"}
    nouns = (word for name in names for word in words(name) if len(word) > 2 and word.isalpha() and word not in skipped)
    counts = Counter(nouns)
    for plural in [word for word in counts if word.endswith("s") and word[:-1] in counts]:
        counts[plural[:-1]] += counts.pop(plural)
    return [word for word, _ in counts.most_common(MAX_TOPICS)]


def _join(items: Sequence[str], separator: str, room: int) -> str:
    fitting = sum(end <= room for end in accumulate(len(item + separator) for item in items))
    rest = [f"and {len(items) - fitting} more"] if items[fitting:] else []
    return separator.join([*items[:fitting], *rest])
