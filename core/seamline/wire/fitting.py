"""Fits the schemas of a request to a protocol, so that one odd schema cannot fail the request.

The log, the tools and all middleware see only the original schemas, and the original names of properties.
"""

import re
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import aclosing
from dataclasses import replace
from itertools import count

from seamline._util import Json, logger
from seamline.llm import (
    Block,
    BlockEnd,
    BlockStart,
    Chunk,
    Finish,
    LlmError,
    Message,
    ReasoningDelta,
    Request,
    TextDelta,
    ToolCall,
    ToolCallDelta,
    ToolSpec,
)
from seamline.text import one_line, to_json
from seamline.wire.schemas import has_plain_form
from seamline.wire.tool_schemas import SchemaRules, fit_tool_schema, rename_keys

MAX_REFUSALS = 50  # Of one request.

_USUAL_RULES = SchemaRules()
# What servers say. Not compiled here, since most runs have no refusal.
_ABOUT_A_SCHEMA = r"(?i)schema|ref loops|nesting depth|function_?declaration|property keys|function\.parameters"
_TOOL_BY_NAME = r"(?i)(?:function|tool) \\?['\"`]([\w.-]+)\\?['\"`]|`?([\w.-]+)`? functionDeclaration"
_TOOL_BY_POSITION = r"(?i)function_?declarations\[(\d+)|\btools[.\[](\d+)\]?\.(?!function_?declarations)"
_ABOUT_THE_ANSWER = (
    r"(?i)(output_config\.format|output_format)\.schema|invalid schema for response_format|response_?json_?schema"
    r"|schema in generationconfig|ref loops|schema is too complex|compiled grammar|schemas contains? too many"
)

Names = dict[str, dict[str, str]]  # For each tool with renamed properties: what each name becomes.


async def stream_fitted(
    request: Request, send: Callable[[Request], AsyncGenerator[Chunk, None]], rules: SchemaRules = _USUAL_RULES
) -> AsyncGenerator[Chunk, None]:
    """Call `send` with a request whose schemas follow `rules`, and yield the reply as if nothing had been changed.

    If the server still refuses a schema, the request is sent again with simpler schemas, or without that one tool.
    """
    key, source = (__name__, request.route, request.model, rules), f"{request.route}/{request.model}"
    fitter = request.session.memo(key, lambda: _Fitter(source, rules)) if request.session else _Fitter(source, rules)
    for refusals in count():
        sent, originals = fitter.fit(request)
        has_begun = False
        try:
            async with aclosing(_restore_names(send(sent), originals) if originals else send(sent)) as chunks:
                async for chunk in chunks:
                    has_begun = has_begun or type(chunk) is not TextDelta or bool(chunk.text)
                    yield chunk
            return
        except LlmError as error:
            if has_begun or refusals == MAX_REFUSALS or not fitter.learn(error, request, sent):
                raise


class _FittedTools:
    """A list of tools as one model gets it, and the history with the same names of properties."""

    def __init__(self, given: Sequence[ToolSpec], rules: SchemaRules) -> None:
        self.given = list(given)
        self.tools: list[ToolSpec] = []
        self.unfit: dict[str, str] = {}  # Why a tool is left out, by its name.
        self.aliases: Names = {}
        for tool in given:
            try:
                parameters, aliases = fit_tool_schema(tool.parameters, rules)
            except ValueError as error:
                self.unfit[tool.name] = str(error)
                continue
            self.tools.append(replace(tool, parameters=parameters))
            self.aliases |= {tool.name: aliases} if aliases else {}
        self.originals = {tool: {new: old for old, new in names.items()} for tool, names in self.aliases.items()}
        self._seen: list[Message] = []
        self._renamed: list[Message] = []

    def rename_history(self, messages: Sequence[Message]) -> list[Message]:
        messages, done = list(messages), len(self._seen)
        if messages[:done] != self._seen:
            done, self._renamed = 0, []
        for message in messages[done:]:
            if any(call.name in self.aliases for call in message.tool_calls):
                message = replace(message, content=tuple(map(self._rename_block, message.content)))
            self._renamed.append(message)
        self._seen = messages
        return list(self._renamed)

    def _rename_block(self, block: Block) -> Block:
        return _rename_arguments(block, self.aliases) if isinstance(block, ToolCall) else block


class _Fitter:
    """Fits one session's requests to one model, and remembers what the server has refused."""

    def __init__(self, source: str, rules: SchemaRules) -> None:
        self.source = source
        self.rules = rules
        self.fitted = _FittedTools((), rules)
        self.refused_tools: list[ToolSpec] = []
        self.warned: set[str] = set()
        self.answer: Json | None = None  # The latest schema of an answer.
        self.enforces_answer = True  # Whether the server can enforce that schema.

    def fit(self, request: Request) -> tuple[Request, Names]:
        """Return the request to send, and the original names of its renamed properties."""
        if request.tools:  # A request with no tools, such as for a summary, must not empty the cache.
            if (offered := self._offered(request)) != self.fitted.given:
                self.fitted = _FittedTools(offered, self.rules)
                for name, reason in self.fitted.unfit.items():
                    self._warn(name, reason)
            messages = self.fitted.rename_history(request.messages) if self.fitted.aliases else request.messages
            request = request._with(tools=list(self.fitted.tools), messages=messages)
        if request.schema is not None and request.schema != self.answer:
            self.enforces_answer = not self.rules.plain_answers or has_plain_form(request.schema)
            self.answer = request.schema
        if (request.schema is not None and not self.enforces_answer) or (
            request.tools and not self.rules.json_with_tools and (request.json_mode or request.schema is not None)
        ):
            request = _schema_into_prompt(request)
        return request, self.fitted.originals if request.tools else {}

    def learn(self, error: LlmError, request: Request, sent: Request) -> bool:
        """Return whether `error` refuses a schema, and the next `fit` will avoid the cause."""
        if error.code != "BAD_REQUEST":
            return False
        if sent.tools and re.search(_ABOUT_A_SCHEMA, error.message):
            blamed = _blamed_tool(error.message, sent.tools)
            # A gateway has the rules of whichever vendor is behind it.
            strictest = replace(self.rules, plain_names=True, loops="none")
            simpler = _FittedTools(self._offered(request), strictest)
            if any(tool not in simpler.tools for tool in ([blamed] if blamed else sent.tools)):
                self.rules, self.fitted = strictest, simpler
                return True
            if blamed and len(sent.tools) == 1:
                self.refused_tools = []  # The server refuses every tool, so no one tool was at fault.
            elif blamed:
                self.refused_tools += [tool for tool in request.tools if tool.name == blamed.name]
                self._warn(blamed.name, error.message)
                return True
        if sent.schema is not None and re.search(_ABOUT_THE_ANSWER, error.message):
            self.answer, self.enforces_answer = sent.schema, False
            return True
        return False

    def _offered(self, request: Request) -> list[ToolSpec]:
        return [tool for tool in request.tools if tool not in self.refused_tools]

    def _warn(self, tool: str, reason: str) -> None:
        if tool not in self.warned:
            self.warned.add(tool)
            note = '%s does not get the tool "%s", because of its schema: %s.'
            logger.warning(note, self.source, one_line(tool), one_line(reason, 500).removesuffix("."))


def _blamed_tool(refusal: str, tools: Sequence[ToolSpec]) -> ToolSpec | None:
    names = {name for groups in re.findall(_TOOL_BY_NAME, refusal) for name in groups}
    if named := [tool for tool in tools if tool.name in names]:
        return named[0]
    found = re.search(_TOOL_BY_POSITION, refusal)
    return tools[at] if found and (at := int(found[1] or found[2])) < len(tools) else None


def _schema_into_prompt(request: Request) -> Request:
    """Ask for JSON in the system prompt, where the server cannot enforce it."""
    schema = to_json(request.schema or {"type": "object"}).decode()
    system = f"{request.system}\n\nYour final answer is JSON alone, with no code fence. It fits this schema: {schema}"
    return replace(request, system=system.lstrip(), schema=None, json_mode=False)


def _rename_arguments(call: ToolCall, names: Names) -> ToolCall:
    if call.name not in names or call.input is None:
        return call
    renamed = rename_keys(call.input, names[call.name])
    return call if renamed == call.input else replace(call, arguments=to_json(renamed).decode())


async def _restore_names(chunks: AsyncGenerator[Chunk, None], originals: Names) -> AsyncGenerator[Chunk, None]:
    """Hold back the arguments of each call that may have renamed properties, until the call is complete."""
    calls: dict[int | None, ToolCallDelta] = {}  # The id and name of each open call, by index.
    held: dict[int | None, list[str]] = {}

    def release(*indexes: int | None) -> Iterator[Chunk]:
        for index in indexes:
            if (call := calls.pop(index, None)) and (arguments := "".join(held.pop(index, ()))):
                restored = _rename_arguments(ToolCall(call.id, call.name, arguments), originals)
                yield ToolCallDelta(arguments=restored.arguments, index=index)

    async with aclosing(chunks):
        async for chunk in chunks:
            if None in calls and _ends_unnumbered_call(chunk, calls[None]):
                for each in release(None):
                    yield each
            if isinstance(chunk, BlockEnd | Finish):
                for each in release(chunk.index) if isinstance(chunk, BlockEnd) else release(*calls):
                    yield each
            elif isinstance(chunk, ToolCallDelta):
                call = calls.setdefault(chunk.index, ToolCallDelta())
                call.id, call.name = call.id or chunk.id, call.name or chunk.name
                if chunk.arguments and (chunk.index in held or not call.name or call.name in originals):
                    held.setdefault(chunk.index, []).append(chunk.arguments)
                    yield replace(chunk, arguments="")
                    chunk = TextDelta("")  # Resets the idle timeout, as the arguments would have.
            yield chunk


def _ends_unnumbered_call(chunk: Chunk, call: ToolCallDelta) -> bool:
    """Whether `chunk` starts another block, as the seam sees it. That ends a call that has no index."""
    if isinstance(chunk, ToolCallDelta):
        return chunk.index is not None or bool(call.name and chunk.name and not (chunk.id and chunk.id == call.id))
    return isinstance(chunk, BlockStart) or (isinstance(chunk, TextDelta | ReasoningDelta) and bool(chunk.text))
