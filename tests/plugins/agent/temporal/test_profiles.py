"""The fleet's profiles and imports, with no server running."""

import pytest

from rig.agent import problems
from rig.box import PYTHON

HEAVY = (
    "psycopg",
    "temporalio",
    "opentelemetry",
    "seamline_plugins.sessions.postgres",
    "seamline_plugins.commands.batch",
)
HEAVY += "seamline_plugins.agent.temporal", "seamline_plugins.agent.otel"
RUN = """
import atexit, sys
from seamline.cli.main import main
atexit.register(lambda: print(*sys.modules, file=open("modules", "w")))
sys.exit(main())
"""


def imported(box, *args):
    box.run("-c", RUN, *args, program=PYTHON)
    return {name for name in (box.work / "modules").read_text().split() if name.startswith(HEAVY)}


@pytest.mark.long
@pytest.mark.parametrize("profile", ["headless", "chat", "web", "acp", "mcp-server"])
def test_a_profile_without_the_fleet_imports_none_of_it(box, profile):
    work = ["--patch", "mock", "go"] if profile == "headless" else ["--dump-config"]
    assert not imported(box, "--profile", profile, *work)


@pytest.mark.long
def test_one_with_it_does(box):
    assert {"psycopg", "temporalio"} <= imported(box, "--patch", "fleet", "--dump-config")


def test_a_key_is_refused_and_not_repeated():
    said = problems(patch="fleet", model="openai/gpt-5.4", api_key="sk-of-the-caller")
    assert "--api-key (agent-loop.api_key) would have to travel" in said and "sk-of-the-caller" not in said
