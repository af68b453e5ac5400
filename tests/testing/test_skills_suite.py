"""The shipped library of skills keeps every rule, and each rule catches one that does not."""

import pytest

from seamline.testing.suites.skills import SkillsSuite
from seamline.testing.suites.suite import Suite

NAIVE = """
from pathlib import Path

from seamline import hookimpl
from seamline.skills import Skill, SkillFile

inject = ["skills"]

class Naive:
    listed = None

    async def list(self, session):
        self.listed = self.listed if self.listed is not None else [*filter(None, map(skill_in, shelf(session)))]
        return self.listed

    async def paths(self, session, skill):
        return [path.name for path in Path(skill.origin).iterdir() if path.is_file()]

    async def read(self, session, skill, path):
        return SkillFile(Path(skill.origin, path).read_bytes())

def shelf(session):
    return Path(session.cwd).glob(".agents/skills/*")

def skill_in(folder):
    head = dict(line.split(": ") for line in (folder / "SKILL.md").read_text().splitlines() if ": " in line)
    return "description" in head and Skill(head["name"], head["description"], str(folder))

@hookimpl
def apply(ctx):
    ctx.skills.register(["naive"], Naive())
"""
FINDINGS = {
    "test_a_new_skill_is_listed": 'there is no skill "ship"',
    "test_its_files_come_back_unchanged": "what it gave was",
    "test_a_broken_skill_is_left_out_with_one_warning": "the number of warnings in two calls was 0",
    "test_a_name_is_never_a_path": "cannot name a folder",
    "test_a_skill_for_the_user_alone_says_so": "it is offered to the model",
}


class TestFolders(SkillsSuite):
    plugin = "skills-folders"


@pytest.mark.parametrize("rule", [name for name in dir(SkillsSuite) if "test_" in name and not hasattr(Suite, name)])
def test_a_fault_is_caught_by_its_rule(rule, box, workspace, monkeypatch):
    suite = type("TestIt", (SkillsSuite,), {"plugin": str(box.write("naive.py", NAIVE))})()
    with pytest.raises(pytest.fail.Exception) as failed:
        getattr(suite, rule)(workspace, monkeypatch)
    assert failed.value.msg.startswith("Rule broken") and FINDINGS[rule] in failed.value.msg
