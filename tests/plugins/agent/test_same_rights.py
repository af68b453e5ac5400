"""A resumed session gains no rights from a forgotten flag."""

import json

import pytest

from rig.agent import log_of, logged, patch, run
from seamline import Harness, SeamlineError

RULES = "plugins: [{id: approvals, config: {deny: {write: ['*.lock']}}}]"
GUARD = """
from seamline import hookimpl

@hookimpl
def apply(ctx):
    ctx.on("tools/call", lambda call, next: next(call))
"""


async def turn(resume=None, patch=(), **keywords):
    return (await run(resume=resume, patch=["mock", *patch], **keywords)).session_id


@pytest.mark.parametrize(
    ("first", "named"),
    [
        ({"patch": ["rules.yaml"]}, "approvals.deny.write: *.lock. Give --patch rules.yaml again"),
        ({"set": "approvals.deny.tool=[bash]"}, "approvals.deny.tool: bash. Give --set again"),
        ({"approve": "none"}, "approvals.mode. Give --approve again"),
        ({"set": "tool-bash.disabled=true"}, "tool-bash.disabled"),
        ({"patch": ["guard.yaml"]}, 'the guard "guard"'),
        ({"profile": "small.yaml"}, "its set of tools. Give --profile small.yaml again"),
    ],
)
async def test_a_session_does_not_continue_without_the_limits_that_it_had(box, first, named):
    box.write("rules.yaml", RULES)
    box.write("guard.py", GUARD)
    box.write("guard.yaml", "plugins: [{id: guard, name: ./guard.py}]")
    rows = "{id: sessions, name: sessions-jsonl}, {name: same-rights}, {name: agent-loop}"
    box.write("small.yaml", f"plugins: [{rows}]")
    id = await turn(**first)
    for _ in range(2):
        with pytest.raises(SeamlineError) as refusal:
            await turn(id)
        assert refusal.value.code == "USAGE" and named in refusal.value.message
    await turn(id, **first)
    await turn(id, set="same-rights.widen=true")
    await turn(id)


@pytest.mark.needs("bwrap")
async def test_a_read_only_session_and_its_fork_do_not_become_writable():
    id = await turn(patch=["read-only"])
    async with Harness("base", patch=["mock", "sandbox"]) as harness:
        for how in ("resume", "fork"):
            with pytest.raises(SeamlineError, match=r"sandbox\.read_only\. Give --patch read-only again"):
                await harness.run("go", **{how: id})


async def test_a_limit_may_be_dropped_on_purpose_and_a_right_may_be_forgotten():
    id = await turn(patch=[patch(RULES)], approve="none")
    await turn(id, patch=[patch("plugins: []")], approve="all")
    await turn(id)
    await turn(id, patch=["jobs"])
    await turn(id)


def test_a_flag_that_held_config_yaml_in_check_is_not_forgotten(box):
    box.write("../home/.seamline/config.yaml", "plugins: [{id: approvals, config: {mode: all}}]")
    box.run("--patch", "mock", "--approve", "ask", "look")
    assert "Give --approve again" in box.run("--patch", "mock", "--continue", "go on", status=2).stderr


async def test_a_session_with_the_shipped_limits_logs_none():
    assert logged(await turn(), "session/rights") == []


async def test_the_deny_rules_in_a_log_of_the_first_release_count(box):
    id, rules = await turn(), {"approvals.deny.read": ["~/notes"]}
    events = log_of(id).read_text().splitlines()
    old = {"seq": len(events) + 1, "time": 1, "type": "approvals/deny", "data": {"rules": [f"read {box.home}/notes"]}}
    log_of(id).write_text("\n".join([*events, json.dumps(old), ""]))
    with pytest.raises(SeamlineError, match=r"deny\.read: ~/notes"):
        await turn(id)
    await turn(id, set=rules)


@pytest.mark.parametrize("strict", [{"approve": "none"}, {"patch": ["strict.yaml"]}])
async def test_a_flag_that_held_the_profile_in_check_is_not_forgotten(box, strict):
    box.write("loose.yaml", "extends: base\nplugins: [{id: approvals, config: {mode: all}}]")
    box.write("strict.yaml", "plugins: [{id: approvals, config: {mode: ask}}]")
    id = await turn(profile="loose.yaml", **strict)
    with pytest.raises(SeamlineError, match=r"approvals\.mode"):
        await turn(id, profile="loose.yaml")
