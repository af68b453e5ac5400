"""Ranks tools for a query with BM25, by SQLite's full-text search, which also reduces English words to their stems."""

import re
import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing

from seamline.llm import ToolSpec

MAX_QUERY_CHARACTERS = 2_000
MAX_INDEXED_CHARACTERS = 4_000  # Of a description, and of a tool's parameters.

# Each field has a table of its own, since in one table a long description would lower the score of the name.
_WEIGHTS = {"name": 1.0, "summary": 0.7, "description": 0.5, "parameters": 0.2}
_SERVER_BONUS = 4.0  # For a tool of a server that the query names. BM25 would give a large server almost nothing.
_SYNONYM_WEIGHT = 0.6
_SYNONYMS = (
    ("get", "read", "retrieve", "fetch", "show", "view", "list"),
    ("create", "add", "new", "post", "make", "insert"),
    ("update", "edit", "patch", "modify", "change", "set"),
    ("delete", "remove"),
    ("search", "find", "query"),
)
ACTION_WORDS = frozenset(word for group in _SYNONYMS for word in group)
_FILLERS = frozenset(
    re.findall(r"\w+", "a an the of to in on at for from with and or is are it its that this i me tool")
)
_UNSPACED = r"\u3040-\u30ff\u3400-\u9fff"  # Japanese and Chinese have no spaces, so each character counts as a word.
_WORD = rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+"
_CASE_CHANGE = r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})"


def server_of(name: str) -> str:
    return name.partition("__")[0] if "__" in name else ""


def words(text: str) -> list[str]:
    """Return the words of prose, or of names in snake, kebab or camel case."""
    return re.findall(_WORD, re.sub(_CASE_CHANGE, " ", text).lower())


class Index:
    def __init__(self, tools: Sequence[ToolSpec]) -> None:
        self.names = [tool.name for tool in tools]
        self.servers = [set(words(server_of(name))) - {"mcp", "server"} for name in self.names]
        self.bare_names = [_plain(name.removeprefix(f"{server_of(name)}__")) for name in self.names]
        self.rows = [_fields(tool) for tool in tools]

    def named_in(self, query: str) -> list[str]:
        """Return the tools whose full names the query lists. A query that also has other words lists none."""
        known = {name.lower(): name for name in self.names} | {name: name for name in self.names}
        listed = [each.removeprefix("mcp__") for each in re.findall(r"[\w-]+", query.removeprefix("select:"))]
        found = [known.get(each) or known.get(each.lower(), "") for each in listed]
        return list(dict.fromkeys(found)) if all(found) else []

    def rank(self, query: str) -> list[str]:
        """Return the names of the tools that match any word, the best first."""
        query = query[:MAX_QUERY_CHARACTERS]
        whole = set(re.findall(_WORD, query.lower()))
        named = {word for server in self.servers for word in server} & whole
        # "GitHub" names a server, and must not become "git" and "hub".
        text = re.sub(_WORD, lambda found: found[0].lower() if found[0].lower() in named else found[0], query)
        terms = [word for word in dict.fromkeys([*words(text), *sorted(whole)]) if word not in _FILLERS]
        scores = self._score([term for term in terms if term not in named], named)
        quoted = {_plain(each) for each in [query, *re.findall(r"\w+[_-][\w-]+|[a-z]+[A-Z]\w+", query)]}
        for at, name in enumerate(self.names):
            if self.servers[at] and self.servers[at] <= {*whole, *terms}:
                scores[at] += _SERVER_BONUS
            if quoted & {_plain(name), self.bare_names[at]}:
                scores[at] += 1_000
        return [self.names[at] for at in sorted(scores, key=lambda at: (-scores[at], at))]

    def _score(self, terms: Sequence[str], server_words: set[str]) -> defaultdict[int, float]:
        """The database lasts for one search. Filling it takes milliseconds, and nothing is left to close."""
        scores = defaultdict[int, float](float)
        with closing(sqlite3.connect(":memory:")) as database:
            for column, (table, weight) in enumerate(_WEIGHTS.items()):
                database.execute(f"CREATE VIRTUAL TABLE {table} USING fts5(text, tokenize='porter unicode61')")
                rows = ((at, row[column]) for at, row in enumerate(self.rows))
                database.executemany(f"INSERT INTO {table}(rowid, text) VALUES (?, ?)", rows)
                select = f"SELECT rowid, -bm25({table}) FROM {table} WHERE {table} MATCH ?"
                for term in (*terms, *sorted(server_words)):
                    best = defaultdict[int, float](float)
                    synonyms = next((group for group in _SYNONYMS if term in group), ())
                    for word, share in (dict.fromkeys(synonyms, _SYNONYM_WEIGHT) | {term: 1.0}).items():
                        for at, score in database.execute(select, [f'"{word}"']):
                            best[at] = max(best[at], score * share)
                    for at, score in best.items():
                        if term not in self.servers[at]:
                            scores[at] += score * weight
        return scores


def _fields(tool: ToolSpec) -> list[str]:
    server, description = server_of(tool.name), tool.description[:MAX_INDEXED_CHARACTERS].strip()
    name = [word for word in words(tool.name.removeprefix(f"{server}__")) if word not in words(server)]
    summary = re.split(r"(?<=[.!?。])\s|\n\s*\n", description, maxsplit=1)[0][:300]
    parameters = str(tool.parameters.get("properties", ""))[:MAX_INDEXED_CHARACTERS]
    return [" ".join(name), *map(_index_text, (summary, description, parameters))]


def _index_text(text: str) -> str:
    """A word such as "JavaScript" is kept both whole and in parts."""
    joined = (word.lower() for word in re.findall(_WORD, text) if re.search(_CASE_CHANGE, word))
    return " ".join([*words(text), *joined])


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
