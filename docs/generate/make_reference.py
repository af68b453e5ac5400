"""Writes docs/seams.md from the code: the roles as a composition shows them, the contracts, and the suites' rules.

It also writes the tables of agents in docs/agent-clis.md.
"""

import ast
import dataclasses
import inspect
import json
import os
import re
import sys
import tempfile
from pathlib import Path
from unittest import mock

from seamline import testing
from seamline._context import SEAMS
from seamline._harness.composing import compose
from seamline._harness.flags import Flags
from seamline._kernel import packages
from seamline.testing.suites.suite import Suite
from seamline_plugins.commands.delegate import COLUMNS, describe_agent

ROOT = Path(__file__).resolve().parents[2]
PAGE = ROOT / "docs/seams.md"
LEAST_CONFIG = {
    "agent-loop": {"model": "mock/any"},
    "agent-temporal": {"model": "mock/any"},
    "hooks-claude-code": {"file": "hooks.json"},
    "hooks-codex": {"file": "hooks.json"},
    "mcp-client": {"servers": {"any": {"command": "any"}}},
    "replay": {"session": "any"},
    "ssh": {"host": "any"},
    "container": {"image": "any"},
}
AGENTS = ROOT / "docs/agent-clis.md"
HOOK = {"type": "command", "command": "any"}
OPENING = """# Seam reference

<!-- `make docs` writes this page from the code. -->

This page has one section for each [seam](glossary.md#seam). A section lists the shipped plugins in each role, the
methods that a provider implements, the methods that a consumer calls, and the rules of the seam's
[conformance suite](testing.md#conformance-suites).

## Every seam

{methods}
Every suite has these rules:

{rules}"""


def roles():
    """Compose all shipped plugins together, and return their names by seam and role."""
    names = sorted(
        name for name, [entry, *_] in packages.installed(packages.PLUGINS).items() if packages.is_shipped(entry)
    )
    with tempfile.TemporaryDirectory() as home, mock.patch.dict(os.environ, SEAMLINE_HOME=home):
        rows = [{"name": name, "config": LEAST_CONFIG.get(name, {})} for name in names]
        rows[names.index("vendor-search")]["prefix"] = "vendor_"  # Its tool has the same name as tool-web-search's.
        Path(home, "hooks.json").write_text(json.dumps({"hooks": {"PreToolUse": [{"hooks": [HOOK]}]}}))
        (profile := Path(home, "all.json")).write_text(json.dumps({"plugins": rows}))
        tree = compose(Flags(profile))
    if problems := [line for line in tree.profile.problems.lines() if "one face" not in line and "several" not in line]:
        sys.exit("\n".join(problems))
    registries = {key: tree.registry(key, tree.profile.root) for key in tree.seams}
    return {
        key: {role: [row.name for row in registry.rows(role)] for role in ("provider", "middleware", "consumer")}
        for key, registry in registries.items()
    }


def page():
    seam_class = SEAMS["llm"].__mro__[1]
    parts = [OPENING.format(methods=stub(seam_class), rules=rules(Suite))]
    parts += [section(key, found) for key, found in roles().items()]
    return "\n".join(parts)


def section(key, found):
    seam, module = SEAMS[key], sys.modules[f"seamline.{key}"]
    about = module.__doc__.partition(" seam")[2].lstrip(":. ")
    source = Path(inspect.getfile(seam)).resolve().relative_to(ROOT)
    cells = {
        "Definition": f"[`{module.__name__}`](../{source})",
        "Providers": quoted(found["provider"]),
        "Middleware": quoted(found["middleware"]),
        "Consumers": quoted(found["consumer"]),
        "Events": quoted(f"{key}/{event}" for event in seam.events),
        "Types": quoted(module.__all__),
    }
    exported = [getattr(module, name) for name in module.__all__]
    protocols = [each for each in exported if getattr(each, "_is_protocol", False)]
    records = [each for each in exported if dataclasses.is_dataclass(each) or hasattr(each, "_fields")]
    suites = [each for each in vars(testing).values() if inspect.isclass(each) and getattr(each, "key", None) == key]
    return "\n".join(
        [
            f"## {key}\n\n{about[0].upper()}{about[1:]}\n\n| | |\n|---|---|",
            *(f"| {title} | {text} |" for title, text in cells.items() if text),
            f"\nA provider implements:\n\n{stub(*protocols)}",
            *[f"Providers and consumers exchange these types:\n\n{fields(*records)}"] * bool(records),
            f"A consumer calls, on `ctx.{key}`:\n\n{stub(seam)}",
            *(
                f"`{suite.__name__}`: {suite.__doc__}\n\n{rules(suite)}"
                for suite in sorted(suites, key=lambda s: len(s.__mro__))
            ),
        ]
    )


def agents_page():
    """With the entries of `seamline delegate --list`."""
    with tempfile.TemporaryDirectory() as home, mock.patch.dict(os.environ, SEAMLINE_HOME=home):
        subagents = compose(Flags("base", "subagents")).service("subagents")
    matrix, keys = [["Agent", "Tested with", *(f"`{name}`" for name in COLUMNS)]], [["Agent", "Gets"]]
    for entry in (describe_agent(subagents, agent) for agent in subagents.routes):
        marks = {name: "✓" * (name in entry["options"]) for name in COLUMNS}
        marks["thinking"] = " to ".join(dict.fromkeys(entry["thinking"][:1] + entry["thinking"][-1:]))
        version = entry["tested_with"] or ("**a fake only**" if subagents.describe(entry["name"]).concern else "")
        matrix.append([f"`{entry['name']}`", version, *marks.values()])
        keys += [[f"`{entry['name']}`", quoted(entry["credentials"])]] * bool(entry["credentials"])
    return with_table(with_table(AGENTS.read_text("utf-8"), *matrix), *keys)


def with_table(text, heading, *rows):
    """Replace the table whose heading starts with the same two cells."""
    table = "".join(f"| {' | '.join(cells)} |\n" for cells in (heading, ["---"] * len(heading), *rows))
    return re.sub(rf"(?m)^\| {heading[0]} \| {heading[1]} .*\n(\|.*\n)*", lambda _: table, text)


def quoted(names):
    return ", ".join(f"`{name}`" for name in names)


def stub(*classes):
    """Show the public members of the classes, with docstrings and without bodies."""
    return "```py\n" + "\n\n".join("\n".join(_members(each)) for each in classes) + "\n```\n"


def fields(*classes):
    """Show the fields as the source has them, because their comments explain them."""
    return "```py\n" + "\n\n".join("\n".join(_fields(each)) for each in classes) + "\n```\n"


def _fields(kind):
    [node] = ast.parse(source := inspect.getsource(kind)).body
    yield f"class {node.name}:"
    for member in node.body:
        if isinstance(member, ast.AnnAssign):
            yield from source.split("\n")[member.lineno - 1 : member.end_lineno]


def _members(kind):
    [node] = ast.parse(inspect.getsource(kind)).body
    yield f"class {node.name}:"
    yield from _docstring(node, "    ")
    for member in node.body:
        if isinstance(member, ast.AnnAssign):
            yield f"    {ast.unparse(member)}"
        elif isinstance(member, ast.FunctionDef | ast.AsyncFunctionDef) and not member.name.startswith("_"):
            if member.name in ("wrap", "route_name") and node.bases and node.name != "Seam":
                continue  # "Every seam" describes these hooks.
            decorators = [ast.unparse(each) for each in member.decorator_list]
            if "overload" not in decorators:
                yield ""
                yield from (f"    @{each}" for each in decorators)
                keyword = "async def" if isinstance(member, ast.AsyncFunctionDef) else "def"
                parameters = ast.unparse(member.args).replace("=", " = ")
                signature = f"    {keyword} {member.name}({parameters}) -> {ast.unparse(member.returns)}:"
                yield signature + " ..." * (not ast.get_docstring(member))
                yield from _docstring(member, "        ")


def _docstring(node, indent):
    if text := ast.get_docstring(node):
        yield from ((indent + line).rstrip() for line in f'"""{text}"""'.split("\n"))


def rules(suite):
    own = {name: test.rule for name, test in vars(suite).items() if hasattr(test, "rule")}
    return "".join(f"- {rule.statement} (`{name}`)\n" for name, rule in own.items())


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
    AGENTS.write_text(agents_page(), "utf-8")
