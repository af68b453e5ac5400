"""Fits the schemas of a request to a protocol, so that one odd schema cannot fail the request.

The log, the tools and all middleware see only the original schemas, and the original names of properties.
"""

import re
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from itertools import count
from typing import NamedTuple

from seamline._util import Json, logger
from seamline.llm import Chunk, LlmError, Request, TextDelta, ToolSpec
from seamline.llm.request import MessageCache
from seamline.text import one_line, to_json
from seamline.wire.aliases import Names, restore_names, with_aliases
from seamline.wire.schemas import has_plain_form, split_basic_schema
from seamline.wire.tool_schemas import SchemaRules, fit_tool_schema

MAX_REFUSALS = 50  # Of one request.

_USUAL_RULES = SchemaRules()
# What servers say. Not compiled here, since most runs have no refusal.
_ABOUT_A_SCHEMA = (
    r"(?i)schema|ref loops|nesting depth|function_?declaration|property keys|function\.parameters|parse grammar"
)
_TOOL_BY_NAME = r"(?i)(?:function|tool) \\?['\"`]([\w.-]+)\\?['\"`]|`?([\w.-]+)`? functionDeclaration"
_TOOL_BY_POSITION = r"(?i)function_?declarations\[(\d+)|\btools[.\[](\d+)\]?\.(?!function_?declarations)"
_ABOUT_THE_ANSWER = (
    r"(?i)(output_config\.format|output_format)\.schema|invalid schema for response_format|response_?json_?schema"
    r"|response_format\.json_schema|schema in generationconfig|ref loops|schema is too complex|compiled grammar"
    r"|schemas contains? too many"
)


async def stream_fitted(
    request: Request, send: Callable[[Request], AsyncGenerator[Chunk, None]], rules: SchemaRules = _USUAL_RULES
) -> AsyncGenerator[Chunk, None]:
    """Call `send` with a request whose schemas follow `rules`, and yield the reply as if nothing had been changed.

    If the server still refuses a schema, the request is sent again with simpler schemas, or without that one tool.
    """
    key, source = (__name__, request.route, request.model, rules), f"{request.route}/{request.model}"
    fitter = request.session.memo(key, lambda: _Fitter(source, rules)) if request.session else _Fitter(source, rules)
    plan = fitter.plan
    for refusals in count():
        sent, aliases = fitter.fit(request, plan)
        has_begun = False
        try:
            async with aclosing(restore_names(send(sent), aliases) if aliases else send(sent)) as chunks:
                async for chunk in chunks:
                    if not has_begun and (type(chunk) is not TextDelta or chunk.text):
                        has_begun = True
                        fitter.keep(plan)
                    yield chunk
            return
        except LlmError as error:
            if has_begun or refusals == MAX_REFUSALS or not (simpler := _simpler_plan(plan, error, request, sent)):
                raise
            plan = simpler


class _Plan(NamedTuple):
    """How to fit a request, after what the server has refused."""

    rules: SchemaRules
    basic: tuple[ToolSpec, ...] = ()  # These tools keep only the basic part of their schemas.
    left_out: tuple[ToolSpec, ...] = ()
    refused_answer: Json | None = None
    warnings: tuple[str, ...] = ()


class _FittedTools:
    """A list of tools as one model gets it."""

    def __init__(self, given: Sequence[ToolSpec], plan: _Plan) -> None:
        self.given, self.plan = list(given), plan
        self.tools: list[ToolSpec] = []
        self.warnings: list[str] = []
        self.aliases: Names = {}
        # Each message is rewritten once, so that later caches still hit.
        self.history = MessageCache(partial(with_aliases, self.aliases))
        for tool in (tool for tool in given if tool not in plan.left_out):
            try:
                parameters, aliases = fit_tool_schema(tool.parameters, plan.rules)
            except ValueError as error:
                self.warnings.append(_left_out_warning(tool, str(error)))
                continue
            fitted = replace(tool, parameters=parameters)
            self.tools.append(_with_basic_schema(fitted) if tool in plan.basic else fitted)
            self.aliases |= {tool.name: aliases} if aliases else {}


class _Fitter:
    """Fits one session's requests to one model, and remembers the latest plan that the server accepted."""

    def __init__(self, source: str, rules: SchemaRules) -> None:
        self.source = source
        self.plan = _Plan(rules)
        self.fitted = _FittedTools((), self.plan)
        self.warned: set[str] = set()

    def fit(self, request: Request, plan: _Plan) -> tuple[Request, Names]:
        """Return the request to send, and the aliases in its tools."""
        if request.tools:  # A request with no tools, such as for a summary, must not empty the cache.
            if (list(request.tools), plan) != (self.fitted.given, self.fitted.plan):
                self.fitted = _FittedTools(request.tools, plan)
                self._warn(self.fitted.warnings)
            messages = list(self.fitted.history.of(request.messages)) if self.fitted.aliases else request.messages
            request = request._with(tools=list(self.fitted.tools), messages=messages)
        if _needs_schema_in_prompt(request, plan):
            request = _schema_into_prompt(request)
        return request, self.fitted.aliases if request.tools else {}

    def keep(self, plan: _Plan) -> None:
        """Call this once a reply begins. A plan that did not help must cost the session no tool."""
        self.plan = plan
        self._warn(plan.warnings)

    def _warn(self, warnings: Sequence[str]) -> None:
        for warning in warnings:
            if warning not in self.warned:
                self.warned.add(warning)
                logger.warning("%s %s.", self.source, one_line(warning, 700).removesuffix("."))


def _simpler_plan(plan: _Plan, error: LlmError, request: Request, sent: Request) -> _Plan | None:
    """Return the next plan to try, if `error` refuses a schema. The steps that lose the least come first."""
    if error.code != "BAD_REQUEST":
        return None
    if sent.schema is not None and re.search(_ABOUT_THE_ANSWER, error.message):
        return plan._replace(refused_answer=sent.schema)
    if not (sent.tools and re.search(_ABOUT_A_SCHEMA, error.message)):
        return None
    blamed = _blamed_tool(error.message, sent.tools)
    suspects = [blamed] if blamed else list(sent.tools)
    names = {tool.name for tool in suspects}
    originals = tuple(tool for tool in request.tools if tool.name in names)
    subject = f'the tool "{blamed.name}"' if blamed else "its tools"
    for simpler in (
        # A gateway has the rules of whichever vendor is behind it.
        plan._replace(rules=replace(plan.rules, plain_names=True, loops="none")),
        plan._replace(
            basic=plan.basic + originals,
            warnings=(*plan.warnings, f"gets simpler schemas for {subject}, since {error.message}"),
        ),
    ):
        if _FittedTools(originals, simpler).tools != suspects:
            return simpler
    if not blamed or len(sent.tools) == 1:  # If the server refuses every tool, no one tool is at fault.
        return None
    warnings = (*plan.warnings, _left_out_warning(blamed, error.message))
    return plan._replace(left_out=plan.left_out + originals, warnings=warnings)


def _blamed_tool(refusal: str, tools: Sequence[ToolSpec]) -> ToolSpec | None:
    names = {name for groups in re.findall(_TOOL_BY_NAME, refusal) for name in groups}
    if named := [tool for tool in tools if tool.name in names]:
        return named[0]
    found = re.search(_TOOL_BY_POSITION, refusal)
    return tools[at] if found and (at := int(found[1] or found[2])) < len(tools) else None


def _left_out_warning(tool: ToolSpec, reason: str) -> str:
    return f'does not get the tool "{tool.name}", because of its schema: {reason}'


def _with_basic_schema(tool: ToolSpec) -> ToolSpec:
    basic, rest = split_basic_schema(tool.parameters)
    description = f"{tool.description}\n\nThe arguments also follow this schema: {to_json(rest).decode()}".lstrip()
    return replace(tool, parameters=basic, description=description) if rest else tool


def _needs_schema_in_prompt(request: Request, plan: _Plan) -> bool:
    if request.tools and not plan.rules.json_with_tools:
        return request.json_mode or request.schema is not None
    if request.schema is None:
        return False
    return request.schema == plan.refused_answer or (plan.rules.plain_answers and not has_plain_form(request.schema))


def _schema_into_prompt(request: Request) -> Request:
    """Ask for JSON in the system prompt, where the server cannot enforce it."""
    schema = to_json(request.schema or {"type": "object"}).decode()
    system = f"{request.system}\n\nYour final answer is JSON alone, with no code fence. It fits this schema: {schema}"
    return replace(request, system=system.lstrip(), schema=None, json_mode=False)
