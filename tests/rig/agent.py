"""Helpers that run real plugins in this process, with only the model faked."""

import io
import json
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest

from seamline import CompositionError, Harness, hookimpl, seamline_home
from seamline._harness.composing import compose
from seamline._harness.flags import Flags
from seamline.agent import TurnFailed
from seamline.cli.dump import dump
from seamline.testing import ScriptedModel


def plugin(apply, *inject, **more):
    """Return a plugin made from a function of `ctx`."""
    return SimpleNamespace(
        __name__=apply.__name__.strip("<>"), apply=hookimpl(lambda ctx: apply(ctx)), inject=inject, **more
    )


def middleware(event, function):
    return plugin(lambda ctx: ctx.on(event, function))


def adapter(stream, **methods):
    """Return a plugin that serves the model route `own` from a generator function."""
    return plugin(lambda ctx: ctx.llm.register(["own"], SimpleNamespace(stream=stream, **methods)), "llm")


def scripted(*replies, profile="base", plugins=(), **keywords):
    """Return a `Harness` whose model sends these replies, and that model."""
    model = ScriptedModel(*replies)
    return Harness(profile, model="mock/m", plugins=[model, *plugins], **keywords), model


async def run(task="go", *, resume=None, profile="base", **keywords):
    async with Harness(profile, **keywords) as harness:
        return await harness.run(task, resume=resume)


async def failure(task="go", **keywords):
    """Run a task that must fail, and return its `TurnFailed`."""
    with pytest.raises(TurnFailed) as failed:
        await run(task, **keywords)
    return failed.value


def llm_of(*plugins, **flags):
    tree = compose(Flags(**flags), plugins)
    tree.raise_problems()
    return tree.service("llm")


async def play(*replies, **keywords):
    """Run the tool calls in `replies`, and return their results as the model saw them."""
    harness, model = scripted(*replies, "done", **keywords)
    async with harness:
        await harness.run("go")
    return model.results


async def use(call, **keywords):
    """Run one tool call, and return its result."""
    [result] = await play(call, **keywords)
    return result


def log_of(session_id):
    return seamline_home() / "sessions" / f"{session_id}.jsonl"


def logged(session_id, kind):
    """Return the data of each event of this type in a stored session."""
    events = map(json.loads, log_of(session_id).read_bytes().splitlines())
    return [event["data"] for event in events if event["type"] == kind]


def patch(text, name="p.yaml"):
    """Write a patch file in the workspace, and return its name."""
    Path(name).write_text(textwrap.dedent(text).lstrip("\n"))
    return name


def problems(text=None, **keywords):
    """Return the errors of composing `headless` with this patch, as one text. The text is empty if there are none."""
    try:
        Harness(**({"patch": patch(text)} if text else {}), **keywords)
    except CompositionError as error:
        return "\n".join(error.problems)
    return ""


def dump_config(*, as_json=False, unfold=False, **flags):
    out = io.StringIO()
    dump(compose(Flags(**flags)), out, as_json=as_json, unfold=unfold)
    return json.loads(out.getvalue()) if as_json else out.getvalue()
