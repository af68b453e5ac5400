import pkgutil
import re
from dataclasses import replace
from pathlib import Path

import pytest

from rig.agent import middleware, scripted
from seamline._context import SEAMS
from seamline.agent import Step, Turn
from seamline.fs import Write
from seamline.llm import Request
from seamline.sessions import Permit
from seamline.slash import Typed
from seamline.tools import Call

PAGE = (Path(__file__).parents[2] / "docs/middleware.md").read_text("utf-8")
TABLE = re.findall(r"(?m)^\| (`.*`) \| `([\w.]+)` \| (`.*`) \|$", PAGE)
REQUEST = Request(route="mock", model="m")
VALUES = [
    REQUEST,
    Call("1", "read", {}, None),
    Turn(None, ()),
    Step(None, 1, REQUEST),
    Typed(None),
    Write(None, "/notes.txt", b""),
    Permit("read", "/notes.txt"),
]


def names_in(cell):
    return re.findall(r"`(.*?)`", cell)


def test_the_table_has_every_event_whose_value_is_a_dataclass():
    events = {f"{key}/{event}" for key, seam in SEAMS.items() for event in seam.events}
    assert {event for cell, _, _ in TABLE for event in names_in(cell)} == events - {"subagents/run"}


@pytest.mark.parametrize(("kind", "field"), [(kind, field) for _, kind, cell in TABLE for field in names_in(cell)])
def test_each_field_in_the_table_can_be_replaced(kind, field):
    [value] = [each for each in VALUES if type(each) is pkgutil.resolve_name(kind)]
    assert getattr(replace(value, **{field: "new"}), field) == "new"


async def test_replacing_the_template_of_a_step_changes_its_request():
    async def change(step, next):
        return await next(replace(step, template=replace(step.template, system="Be terse.")))

    harness, model = scripted("ok", plugins=[middleware("agent/step", change)])
    async with harness:
        await harness.run("go")
    assert (model.requests[0].system, model.requests[0].messages[0].text) == ("Be terse.", "go")
