"""Writes docs/api.md, the list of all that a program, a plugin or a profile may rely on."""

import contextlib
import importlib
import inspect
import io
import os
import re
import sys
import textwrap
from collections import defaultdict
from importlib import metadata
from pathlib import Path
from unittest import mock

import pydantic

from seamline import Power, Seam
from seamline._context import SEAMS
from seamline._harness.composing import compose
from seamline._harness.flags import Flags
from seamline._kernel import packages
from seamline._kernel.profile import rows, sources
from seamline._kernel.profile.config_types import ExpectedType
from seamline._kernel.profile.sources import SHIPPED
from seamline.cli.main import main

ROOT = Path(__file__).resolve().parents[2]
PAGE = ROOT / "docs/api.md"
TOOLKITS = """
    wire auth world machine agent_cli dialogue serving defaults cli checkpoints command_lines diffs powers schemas text
    network scripted testing
"""
# Other providers build on these.
PROTOCOLS = "llm.anthropic", "llm.anthropic.thinking", "llm.google", "subagents.claude_code"
BY_READER = {
    "For Python programs and all plugins": ["seamline"],
    "For plugin authors: the seams": [f"seamline.{key}" for key in SEAMS],
    "For authors of providers, faces and commands: the toolkits": [
        *(f"seamline.{name}" for name in TOOLKITS.split()),
        *(f"seamline_plugins.{name}" for name in PROTOCOLS),
    ],
}
MODULES = [name for names in BY_READER.values() for name in names]
# Only Seamline creates these objects, so their constructors are private.
GIVEN = "Bundle Composition Context Conversation Exchange Job Loan Program RowInfo Seam Session Undo Visit"
# These modules hold private base classes, whose members belong to the public subclass.
SPLIT_OFF = "seamline._kernel.context", "seamline.agent.remote"
POWER_INTERNALS = Power._fields[Power._fields.index("has_private") :]  # No guide shows these.
OPENING = """# The public interface

<!-- `make docs` writes this page from the code, and a test fails if the two differ. -->

Everything on this page keeps working in every later release. So do the attributes, [events](log.md),
[error codes](errors.md) and [HTTP routes](server.md) that the manual names. Everything else is private, whatever its
name.

A parameter that ends in `=` may be left out. The [seam reference](seams.md) has the types and what each method does.
"""


def page():
    modules = [part for reader, names in BY_READER.items() for part in (f"## {reader}\n", *map(module_section, names))]
    return "\n".join([OPENING, commands(), profiles(), plugins(), tools(), *modules])


def commands():
    lines = []
    for command in ["", *sorted(entries("seamline.commands"))]:
        actions = re.search(r"^ +((?:\w+\|)+\w+)$", help_of(command), re.MULTILINE)
        for words in [f"{command} {action}" for action in actions[1].split("|")] if actions else [command]:
            flags = re.findall(r"^  (?:-\w, )?(--[\w-]+)", help_of(words), re.MULTILINE)
            lines.append(f"| `{f'seamline {words}'.strip()}` | {quoted(flag for flag in flags if flag != '--help')} |")
    lines.append("| `seamline models refresh` | Those of `seamline models` |")
    return "\n".join(["## Commands\n", "| Command | Flags |", "|---|---|", *lines, ""])


def help_of(words):
    with (
        mock.patch.object(sys, "argv", ["seamline", *words.split(), "--help"]),
        mock.patch("seamline.cli.process.log_to_stderr"),
        contextlib.redirect_stdout(io.StringIO()) as out,
        contextlib.suppress(SystemExit),
    ):
        main()
    return out.getvalue()


def profiles():
    return pairs(
        "Profiles",
        {
            "Shipped": sorted(file.stem for file in SHIPPED.glob("*.yaml")),
            "Keys of a profile": sources.KEYS,
            "Keys of a row": rows.KEYS,
            "Ids in `headless`": Flags().read().rows,
            "Routes in `headless`": composed("headless").service("llm").routes,
            "Variables": ["SEAMLINE_HOME"],
        },
    )


def tools():
    overlays = "pwsh", "terminals", "lsp", "fetch", "search-exa"
    specs = composed("interactive", overlays).service("tools").specs()
    lines = [f"{tool.name}({', '.join(tool.parameters['properties'])})" for tool in specs]
    return "\n".join(["## Tools\n\n```text", *lines, "```\n"])


def composed(profile, overlays=()):
    tree = compose(Flags(profile, overlays))
    tree.raise_problems()
    return tree


def pairs(title, names):
    return "\n".join([f"## {title}\n\n| | |\n|---|---|", *(f"| {k} | {quoted(v)} |" for k, v in names.items()), ""])


def plugins():
    sharing = defaultdict(list)
    for name, entry in sorted(entries("seamline.plugins").items()):
        config = getattr(entry.load(), "Config", None)
        sharing[", ".join(settings(ExpectedType(config))) or "None"].append(name)
    lines = [f"| {quoted(names)} | {their_settings} |" for their_settings, names in sharing.items()]
    interface = {
        "In a module": ["apply", "inject", "provides", "Config", "api_version"],
        "Entry point groups": [packages.PLUGINS, packages.PROFILES, "seamline.commands"],
        "Middleware": [f"{key}/{event}" for key, seam in SEAMS.items() for event in seam.events],
        "pytest fixtures": re.findall(r"@pytest.fixture\ndef (\w+)", (ROOT / "core/_seamline_fixtures.py").read_text()),
    }
    return "\n".join([pairs("Plugins", interface), "| Plugins | Settings |", "|---|---|", *lines, ""])


def settings(shape):
    """Yield each setting, with its nested settings in brackets unless their class is listed on the page."""
    for key in shape.fields:
        inner = shape.at(key)
        inner = next((each for each in (inner, inner.at("any"), inner.at(0)) if each.model), None)
        if inner and inner.model in exported():
            yield f"`{key}` (see `{inner.model.__name__}`)"
        else:
            yield f"`{key}` ({', '.join(settings(inner))})" if inner else f"`{key}`"


def exported():
    modules = map(importlib.import_module, MODULES)
    return [getattr(module, name) for module in modules for name in module.__all__]


def module_section(name):
    module = importlib.import_module(name)
    lines = [line for each in module.__all__ for line in described(each, getattr(module, each))]
    return "\n".join([f"### {name}\n", module.__doc__.strip().split("\n")[0], "\n```text", *lines, "```\n"])


def described(name, value):
    if not (inspect.isclass(value) and value.__module__.startswith("seamline")):
        return [name + (parameters(value) if inspect.isfunction(value) else "")]
    is_model = issubclass(value, pydantic.BaseModel)
    fields = (
        [*value.model_fields] if is_model else [*getattr(value, "_fields", getattr(value, "__dataclass_fields__", ()))]
    )
    is_made_by_callers = name not in GIVEN.split() and not getattr(value, "_is_protocol", False)
    if is_model:
        name += f"({', '.join(fields)})"
    elif is_made_by_callers and (fields or "__init__" in vars(value)):
        name += parameters(value)
    members = [
        member + (parameters(function) if inspect.isfunction(function := getattr(each, "__func__", each)) else "")
        for member, each in own_members(value).items()
        if not member.startswith(("_", "test_", "model_config", "model_post_init")) and member not in fields
    ]
    unbroken = "  ".join(member.replace(" ", "\0") for member in members)
    return [name, *("    " + line.replace("\0", " ") for line in textwrap.wrap(unbroken, 116, break_long_words=False))]


def own_members(kind):
    """Return what the class defines, with the members of its `SPLIT_OFF` base, and without overrides of `Seam`."""
    owners = [kind, *(base for base in kind.__bases__ if base.__module__.startswith(SPLIT_OFF))]
    members = {name: each for owner in owners for name, each in (inspect.get_annotations(owner) | vars(owner)).items()}
    hooks = ("wrap", "route_name") if Seam in kind.__mro__[1:] else ()
    return {name: each for name, each in members.items() if name not in hooks}


def parameters(callable):
    """Format the parameters' names, with = after each optional parameter."""
    bare = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else ...)
        for each in inspect.signature(callable).parameters.values()
        if each.name not in ("self", "cls", *(POWER_INTERNALS if callable is Power else ()))
    ]
    return str(inspect.Signature(bare)).replace("=Ellipsis", "=")


def entries(group):
    return {entry.name: entry for entry in metadata.distribution("seamline").entry_points.select(group=group)}


def quoted(names):
    return ", ".join(f"`{name}`" for name in names)


if __name__ == "__main__":
    with mock.patch.dict(os.environ, SEAMLINE_HOME=os.devnull):
        PAGE.write_text(page(), "utf-8")
