"""Broken providers of `skills`."""

from pathlib import Path

from rig.broken.registry import breaks
from seamline.skills import Skill, SkillFile


class Naive:
    """It has all the faults below."""

    suite = "SkillsSuite"
    listed = None

    @classmethod
    def install(cls, ctx, config):
        ctx.skills.register(["own"], cls())

    async def list(self, session):
        if self.listed is None:
            self.listed = [*filter(None, map(skill_in, Path(session.cwd).glob(".agents/skills/*")))]
        return self.listed

    async def paths(self, session, skill):
        return [path.name for path in Path(skill.origin).iterdir() if path.is_file()]

    async def read(self, session, skill, path):
        return SkillFile(Path(skill.origin, path).read_bytes())


def skill_in(folder):
    head = dict(line.split(": ") for line in (folder / "SKILL.md").read_text().splitlines() if ": " in line)
    return "description" in head and Skill(head["name"], head["description"], str(folder))


@breaks("a_new_skill_is_listed", 'there is no skill "ship"')
class ListsOnlyOnce(Naive):
    pass


@breaks("its_files_come_back_unchanged", "the content of the files was")
class SkipsInnerFolders(Naive):
    pass


@breaks("a_broken_skill_is_left_out_with_one_warning", "the number of warnings in two calls was 0")
class WarnsOfNothing(Naive):
    pass


@breaks("a_name_is_never_a_path", "cannot name a folder")
class TakesAnyName(Naive):
    pass


@breaks("a_skill_for_the_user_alone_says_so", "it is offered to the model")
class OffersEverySkill(Naive):
    pass
