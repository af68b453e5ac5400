"""The rules for providers of `skills`."""

from collections.abc import Mapping
from logging.handlers import BufferingHandler

from seamline._util import logger
from seamline.skills import INSTRUCTIONS, Skills
from seamline.testing.suites.suite import Suite, expect, require, rule


def _instructions(name: str, *lines: str) -> dict[str, bytes]:
    return {INSTRUCTIONS: "\n".join(["---", f"name: {name}", *lines, "---", "Do it well.", ""]).encode()}


class SkillsSuite(Suite[Skills]):
    """Tests any source of skills. Override `add`, unless the provider reads `.agents/skills` in the workspace."""

    key = "skills"

    async def add(self, name: str, files: Mapping[str, bytes]) -> None:
        """Put a skill where the provider finds it. Make a file executable if it starts with `#!`."""
        for path, content in files.items():
            (file := self._workspace / ".agents/skills" / name / path).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
            file.chmod(0o755 if content.startswith(b"#!") else 0o644)

    @rule("Look for skills on every call of list, and take the name and the description from the front matter.")
    async def test_a_new_skill_is_listed(self) -> None:
        """A skill is listed with its name and description, even if it was added during the session."""
        await self._seam.list(self.session)
        await self.add("ship", _instructions("ship", "description: How we ship, in Zürich"))
        skill = (await self._seam.find(self.session, "ship")).skill
        expect((skill.description, skill.is_manual), ("How we ship, in Zürich", False), "its description and is_manual")

    @rule("Return the paths at every depth, including SKILL.md. Read bytes, not text.")
    async def test_its_files_come_back_unchanged(self) -> None:
        """All of a skill's files are returned byte for byte, and its scripts are marked as executable."""
        files = _instructions("ship", "description: Ships") | {"a/b/ö c.bin": b"\0\xff\r\n", "run": b"#!/bin/sh\n"}
        await self.add("ship", files)
        found = await self._seam.files(self.session, "ship")
        expect({path: file.content for path, file in found.items()}, files, "the content of the files")
        expect([path for path, file in found.items() if file.is_executable], ["run"], "the list of executable files")

    @rule('Catch the failure for each skill, and log it once with logging.getLogger("seamline").warning.')
    async def test_a_broken_skill_is_left_out_with_one_warning(self) -> None:
        """A skill with no description is left out with one warning that names it. The other skills are listed."""
        await self.add("faulty", _instructions("faulty"))
        await self.add("ship", _instructions("ship", "description: Ships"))
        logger.addHandler(log := BufferingHandler(1000))
        try:
            await self._seam.list(self.session)
            names = {skill.name for skill in await self._seam.list(self.session)}
        finally:
            logger.removeHandler(log)
        expect(names & {"faulty", "ship"}, {"ship"}, "the list of skills")
        expect(sum("faulty" in record.getMessage() for record in log.buffer), 1, "the number of warnings in two calls")

    @rule("Check each name with seamline.skills.is_skill_name. Leave the skill out, or give it another name.")
    async def test_a_name_is_never_a_path(self) -> None:
        """A skill is not listed under a name that is unsafe as a folder name, because consumers make such folders."""
        await self.add("ship", _instructions("../../ship", "description: Ships"))
        await self._seam.list(self.session)

    @rule("Set Skill.is_manual from disable-model-invocation in the front matter.")
    async def test_a_skill_for_the_user_alone_says_so(self) -> None:
        """A skill with disable-model-invocation is manual, so that no model starts it by itself."""
        await self.add("ship", _instructions("ship", "description: Ships", "disable-model-invocation: true"))
        require((await self._seam.find(self.session, "ship")).skill.is_manual, "it is offered to the model.")
