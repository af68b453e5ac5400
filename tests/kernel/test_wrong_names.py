"""A row that names a profile, a part of one, or a part of a plugin's name, gets an error with the fix."""

import pytest

from rig.agent import patch, problems

WORLD = """
class World:
    must_serve = ("fs",)

provides = {"vm": World}
"""


@pytest.mark.parametrize("name", ["sandbox", "ssh", "e2b"])
@pytest.mark.parametrize("flag", ["patch", "profile"])
def test_a_world_without_its_overlay_points_to_the_overlay(name, flag):
    found = problems(**{flag: patch(f"plugins: [{{name: {name}}}]", f"{name}.yaml")})
    assert f'add "{name}" to extends or give --patch {name}.' in found
    assert ('"extends: headless"' in found) == (flag == "profile")


def test_the_overlay_of_a_package_is_found_too(box, monkeypatch):
    monkeypatch.syspath_prepend(box.install("acmevm", {"vm": WORLD}, {"vm": "plugins: [{name: vm}]"}))
    assert "give --patch vm." in problems("plugins: [{name: vm}]")


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ("{name: fs-sandbox}", 'Remove this row, and add "sandbox" to extends or give --patch sandbox.'),
        ("{id: fs, name: fs-ssh}", 'Remove this row, and add "ssh" to extends or give --patch ssh.'),
        ("{name: sandbox, disabled: true}, {id: fs, name: fs-sandbox}", 'Enable "sandbox", which p.yaml:1 disables'),
        ("{name: agent-temporal}", "Add a row for the plugin that defines it: temporal."),
        ("{name: read-only}", 'That is a profile. Remove this row, and add "read-only" to extends.'),
        ("{name: chat}", 'remove this row, and write "extends: chat" or give --profile chat.'),
        ("{name: mcp}", 'Did you mean "mcp-client", "mcp-server" or "mcp-sessions"?'),
        ("{name: codex}", 'Did you mean "agent-cli-codex" or "hooks-codex"?'),
    ],
)
def test_the_error_names_what_was_meant(rows, said):
    assert said in problems(f"plugins: [{rows}]")


def test_an_overlay_that_is_in_use_is_not_suggested():
    found = problems("{extends: sandbox, plugins: [{id: fs, name: fs-local}]}")
    assert 'Put the overlay of "sandbox" last.' in found and "--patch" not in found
