"""The two tools that stand in for all the searchable tools of one session, and what the session has found so far."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress

from seamline import Context
from seamline._util import Json
from seamline.llm import ToolCall, ToolSpec
from seamline.sessions import Session
from seamline.text import from_json, one_line, to_json
from seamline.tools import Call, ToolError
from seamline_plugins._shared.notices import Notices
from seamline_plugins._shared.result_size import max_result_characters
from seamline_plugins.tools.tool_search import texts
from seamline_plugins.tools.tool_search.ranking import Index, server_of

SEARCH, CALL = "search_tools", "call_tool"
EVENT, FORMAT = "tool/found", 1
MAX_CHARACTERS = 12_000  # Of a result, unless a single definition is longer.
MAX_DEFINITIONS = 5  # In the result of a search by keywords. Further matches are only named.
MAX_MATCHES = 15


class Offer:
    def __init__(self, ctx: Context, session: Session, servers: str) -> None:
        """`servers` is the list that the search's description has had since the search began."""
        self.session = session
        self.notices = Notices.of(session, ctx.id)
        self.search_name, self.call_name = ctx.tools.prefix + SEARCH, ctx.tools.prefix + CALL
        self.first_servers = self.servers = servers
        self.listed: Sequence[ToolSpec] | None = None
        self.tools: dict[str, ToolSpec] = {}
        self.index: Index | None = None
        own: dict[str, _SearchTool | _CallTool] = {SEARCH: _SearchTool(self), CALL: _CallTool(self)}
        ctx.tools.lend_unlisted(session, own)
        self.specs = [ToolSpec(ctx.tools.prefix + name, t.description, t.parameters) for name, t in own.items()]

    def update(self, tools: Sequence[ToolSpec]) -> None:
        if tools is not self.listed:
            self.listed, self.tools, self.index = tools, {tool.name: tool for tool in tools}, None
            self.servers = self.session.masked(texts.list_servers(tools))

    def search(self, query: str) -> str:
        room = max_result_characters(self.session, MAX_CHARACTERS)
        if of_server := [name for name in self.tools if server_of(name).lower() == query.strip(" _*").lower()]:
            return texts.name_tools("Search for any of these names to get its parameters:", of_server, room)
        self.index = self.index or Index(list(self.tools.values()))
        named = self.index.named_in(query)
        if not (names := named or self.index.rank(query)[:MAX_MATCHES]):
            return f'No tool matches "{one_line(query, 200)}". Try other words, in English. There are: {self.servers}'
        opening = f"To use one of these tools, give its name and arguments to {self.call_name}."
        most, limit = len(named) or MAX_DEFINITIONS, max_result_characters(self.session, 4 * MAX_CHARACTERS)
        text, defined = texts.define_tools(opening, [self.tools[name] for name in names], most, room, limit)
        self._record(defined, is_called=False)
        return text

    def note_call(self, name: str) -> None:
        if not any(each["is_called"] and each["tools"] == [name] for each in self._found()):
            self._record([name], is_called=True)

    def remind(self) -> None:
        """Tell the model of a change in the servers, and of found tools that a compaction has taken out of sight."""
        told, changed = self.notices.latest(), f"[{self.search_name} now has these tools: {self.servers}]"
        is_news = "servers" in told or self.servers != self.first_servers
        if is_news and not (told.get("servers") == changed and self.notices.is_in_history(changed)):
            self.notices.add("servers", changed)
        lost = [each for each in self._found() if not (each["is_called"] or self._is_in_history(each["reply"]))]
        subject = f"found-{len(lost)}"
        if not lost or (subject in told and self.notices.is_in_history(told[subject])):
            return
        called = [each["tools"][0] for each in reversed(self._found()) if each["is_called"]]
        names = dict.fromkeys([*called, *(name for each in reversed(lost) for name in each["tools"])])
        if tools := [self.tools[name] for name in names if name in self.tools]:
            opening = f"[You found these tools earlier, and can use them with {self.call_name}.]"
            room = max_result_characters(self.session, MAX_CHARACTERS) // 2
            self.notices.add(subject, texts.define_tools(opening, tools, max(1, len(called)), room, room)[0])

    def _found(self) -> list[Json]:
        return [each for each in self.session.history.recall(EVENT) if each.get("format") == FORMAT]

    def _record(self, names: list[str], *, is_called: bool) -> None:
        history = self.session.history
        reply = next(
            (seq for seq, each in zip(history.seqs[::-1], history.messages[::-1], strict=True) if each.tool_calls), 0
        )
        self.session.append(EVENT, {"format": FORMAT, "tools": names, "reply": reply, "is_called": is_called})

    def _is_in_history(self, reply: int) -> bool:
        seqs, messages = self.session.history.seqs, self.session.history.messages
        at = bisect_left(seqs, reply)
        return at < len(seqs) and seqs[at] == reply and bool(messages[at].tool_calls)


class _SearchTool:
    read_only = True

    def __init__(self, offer: Offer) -> None:
        self.offer = offer
        self.description = (
            "Find tools that are not listed here, and get their parameters. Search before you conclude that you lack "
            f"a tool. Then use a found tool with {offer.call_name}.\nTools by server: {offer.first_servers}"
        )
        about = "A few keywords for one action, such as: create issue. Or tools' exact names, or a server's name."
        query = {"type": "string", "description": about}
        self.parameters: Json = {"type": "object", "properties": {"query": query}, "required": ["query"]}

    async def run(self, call: Call) -> str:
        if not (isinstance(query := call.input.get("query"), str) and query.strip()):
            raise ToolError(f'Give a query, as in {{"query": "create issue"}}. There are: {self.offer.servers}')
        return self.offer.search(query)


class _CallTool:
    """Only carries a call. The `tools` seam unwraps it, so guards and faces see the real tool.

    It carries only the tools that a search can find. Otherwise it would reach a tool that a row has hidden.
    """

    read_only = True

    def __init__(self, offer: Offer) -> None:
        self.offer = offer
        self.description = f"Call a tool that {offer.search_name} has found."
        name = {"type": "string", "description": "The tool's exact name."}
        arguments = {"type": "object", "description": "As the tool's parameters say.", "additionalProperties": True}
        properties = {"name": name, "arguments": arguments}
        self.parameters: Json = {"type": "object", "properties": properties, "required": list(properties)}

    def unwrap(self, call: ToolCall, repair: Callable[[ToolCall], ToolCall]) -> ToolCall | None:
        given = dict(call.input or {})
        name, arguments = given.pop("name", None), given.pop("arguments", None)
        if isinstance(arguments, str):  # Some models can write a free-form object only as text.
            with suppress(ValueError, RecursionError):
                arguments = from_json(arguments or "{}")
        if arguments is None:  # The model may have put the arguments beside the name.
            arguments, given = given, {}
        if given or not (isinstance(name, str) and name and isinstance(arguments, dict)):
            return None
        if (inner := repair(ToolCall(call.id, name, to_json(arguments).decode()))).name not in self.offer.tools:
            return None
        self.offer.note_call(inner.name)
        return inner

    async def run(self, call: Call) -> str:
        if isinstance(name := call.input.get("name"), str) and name not in self.offer.tools:
            cause = f'{self.offer.search_name} has no tool "{one_line(name, 100)}".'
            raise ToolError(
                f"Nothing ran. {cause} Call the tools in your own list directly.\n{self.offer.search(name)}"
            )
        form = '{"name": "SERVER__TOOL", "arguments": {...}}'
        raise ToolError(f"Nothing ran. Give exactly {form}, with a name that {self.offer.search_name} has found.")
