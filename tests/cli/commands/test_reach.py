"""`seamline reach`, and what a plugin can declare."""

import json

import pytest

from rig.agent import middleware, plugin
from rig.box import GREETER
from seamline import Power
from seamline._harness.composing import compose
from seamline._harness.flags import Flags
from seamline._harness.reach import reach


def gates(*plugins, **flags):
    tree = compose(Flags(**flags), plugins)
    powers = reach(tree)
    tree.raise_problems()
    return {(each.kind, each.target, each.by): each.gate for each in powers}


def declaring(*powers, inject=()):
    def mine(ctx):
        ctx.tools.tool(lambda: "", name="look")
        ctx.declare_powers(powers)

    return plugin(mine, "tools", *inject)


def test_the_dump_ends_with_the_same_table(box):
    flags = "--patch", "sandbox", "--set", "sandbox.keep_env=[CI]"
    table = box.run("reach", *flags).stdout
    assert box.run("--dump-config", *flags).stdout.endswith("".join(f"# {line}\n" for line in table.splitlines()))
    assert box.dump(*flags)["powers"] == json.loads(box.run("reach", "--json", *flags).stdout)["powers"]


def test_a_broken_profile_gets_no_table(box):
    assert not box.run("reach", "--set", "approvals.mod=all", status=2).stdout


def test_a_plugin_that_declares_nothing_is_unknown_even_if_it_uses_a_toolkit(box):
    box.write("greeter.py", GREETER)
    box.write("chat.py", "from seamline_plugins.llm.openai_chat import Config, apply, inject")
    box.write("p.yaml", "plugins: [{name: ./greeter.py}, {name: ./chat.py}]")
    found = gates(patch="p.yaml")
    assert found["code", "greeter.py", "./greeter.py"] == found["code", "chat.py", "./chat.py"] == "unknown"


def test_an_undeclared_row_that_answers_permits_makes_the_gates_unknown():
    async def approve(permit, next):
        return True

    command = "command", "any", "commands"
    assert gates(middleware("sessions/permit", approve))[command] == "unknown"
    assert gates(middleware("sessions/permit", approve), set="approvals.disabled=true")[command] == "unknown"
    assert gates(set="approvals.disabled=true")[command] == "denied"


@pytest.mark.parametrize(
    ("flags", "gate"),
    [
        ({}, "asks"),
        ({"approve": "all"}, "unasked"),
        ({"approve": "none"}, "denied"),
        ({"set": "approvals.allow.tool=[lo*]"}, "unasked"),
        ({"set": "approvals.deny.tool=[look]"}, None),
    ],
)
def test_the_rules_apply_to_a_declared_power_through_its_tool(flags, gate):
    assert (
        gates(declaring(Power("network", "a.example", "asks")), **flags).get(("network", "a.example", "mine")) == gate
    )


def test_a_tool_that_uses_the_shell_gets_the_powers_of_the_world():
    runner = declaring(Power("command", gate="asks", through="shell"), inject=["shell"])
    flags = {"patch": "sandbox", "set": ["tool-bash.disabled=true", "sandbox.network=true"]}
    assert gates(runner, **flags)["network", "any", "commands"] == "unasked"
    assert ("network", "any", "commands") not in gates(**flags)


def test_a_world_that_declares_nothing_is_unknown(box):
    box.write(
        "world.py",
        """
        from types import SimpleNamespace
        from seamline import hookimpl
        inject = ["subprocess"]
        @hookimpl
        def apply(ctx): ctx.subprocess.register(["own"], SimpleNamespace(spawn=print))
        """,
    )
    found = gates(set="subprocess.name=./world.py", approve="all")
    assert {found[kind, "any", "commands"] for kind in ("read", "write", "network")} == {"unknown"}


@pytest.mark.parametrize(
    ("power", "said"),
    [
        ("Power('netwrok', 'a')", 'a power has no kind "netwrok". Did you mean "network"?'),
        ("Power('network', 'a', 'ask')", 'Did you mean "asks"?'),
        ("Power('read', through='files')", 'a power has no through "files"'),
        ("('network', 'a')", "a power is written as"),
        ("1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_bad_declaration_is_an_error_of_its_row(box, power, said):
    box.write("mine.py", f"from seamline import *\n@hookimpl\ndef apply(ctx): ctx.declare_powers(lambda: [{power}])")
    box.write("p.yaml", "plugins: [{name: ./mine.py}]")
    box.write("policy.yaml", "network: true")
    for command in ["reach"], ["--dump-config"], ["--policy", "policy.yaml", "go"]:
        printed = box.run(*command, "--patch", "p.yaml", status=2).stderr
        assert "p.yaml:1: ./mine.py: its powers cannot be listed" in printed and said in printed


def test_no_secret_is_shown(box):
    box.env["LAB_API_KEY"] = "sk-0123456789abcdef"
    route = "openai-chat.routes.lab.base_url=https://me:hunter2hunter2@lab.example/v1?key=abcdef0123456789"
    shown = box.run("reach", "--all", "--set", route, "--set", "approvals.deny.command=['echo ${LAB_API_KEY}']").stdout
    assert "lab, at lab.example " in shown and not any(each in shown for each in ("hunter2", "abcdef"))
