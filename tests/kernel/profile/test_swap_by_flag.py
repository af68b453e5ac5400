"""`--set ID.name=PLUGIN` swaps a row's plugin."""

import pytest

from rig.agent import dump_config, patch, problems
from rig.box import GREETER, routes, row
from seamline._harness.composing import compose
from seamline._harness.flags import Flags

NAMED = GREETER.replace("    greeting:", '    name: str = ""\n    greeting:')


@pytest.mark.parametrize("given", ["shell.name=pwsh", {"shell.name": "pwsh"}])
def test_the_row_gets_the_new_plugin(given):
    assert routes(dump_config(as_json=True, set=given), "shell") == {"pwsh"}


def test_a_path_starts_at_the_working_directory_and_later_settings_reach_the_new_plugin(box):
    box.write("here.py", GREETER)
    profile = box.write("far/p.yaml", "{extends: headless, plugins: [{id: limits, config: {repeats: 9}}]}")
    dump = dump_config(as_json=True, profile=profile, set=["limits.name=./here.py", "limits.greeting=Yo"])
    assert (row(dump, "limits")["config"]["greeting"], dump["errors"], dump["warnings"]) == ("Yo", [], [])


def test_a_setting_that_the_swap_drops_from_an_earlier_flag_is_reported():
    [notice] = compose(Flags(set=["limits.repeats=9", "limits.name=mock"])).profile.notices.lines()
    assert "limits.repeats is dropped" in notice and notice.endswith("Put limits.name first.")


def test_deny_rules_stay_and_a_world_cannot_be_left():
    patch("from seamline_plugins.user.approvals import *", "own.py")
    dump = dump_config(as_json=True, set=["approvals.deny.tool=[bash]", "approvals.name=./own.py"])
    assert row(dump, "approvals")["config"]["deny"]["tool"] == ["bash"]
    found = problems(patch="sandbox", set="fs.name=fs-local")
    assert 'fs would work outside it. --set provides it with "fs-local"' in found


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ("shel.name=pwsh", 'there is no row "shel" to change. Did you mean "shell"? To add a row, use a file'),
        ("shell.name=pwhs", 'shell: no plugin named "pwhs" is installed. Did you mean "pwsh"?'),
        ("shell.name=null", "name must be text, and not empty."),
    ],
)
def test_a_bad_swap_is_an_error(given, said):
    assert f"--set: {said}" in problems(set=given)


def test_a_plugin_that_is_missing_can_be_swapped():
    assert not problems("plugins: [{id: mine, name: absent}]", set="mine.name=mock")


@pytest.mark.parametrize(("value", "warns"), [("Bob", False), ("mock", True)])
def test_a_setting_called_name_is_set(value, warns):
    patch(NAMED, "named.py")
    dump = dump_config(as_json=True, patch=patch("plugins: [{id: hi, name: ./named.py}]"), set=f"hi.name={value}")
    assert row(dump, "hi")["config"]["name"] == value and not dump["errors"]
    assert any("sets it and swaps nothing" in line for line in dump["warnings"]) == warns
