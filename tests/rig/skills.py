"""Helpers that write skills to disk, and read them through the `skills` seam."""

from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from seamline._harness.composing import compose
from seamline._harness.flags import Flags


def add_skill(folder, description="Does it", body="Do it well.", head="", files=()):
    """Write a skill to `folder`, which is relative to the workspace, and return its absolute path."""
    instructions = f"---\ndescription: {description}\n{head}---\n{body}\n"
    for name, content in {"SKILL.md": instructions, **dict(files)}.items():
        (file := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(folder).absolute()


@asynccontextmanager
async def skills_seam(cwd=".", **flags):
    """Yield the seam's methods, bound to one session."""
    cwd = str(Path(cwd).absolute())
    tree = compose(Flags("base", patch="skills", **flags), cwd=cwd)
    tree.raise_problems()
    async with tree.started(), tree.service("sessions").open(cwd=cwd, stored=False) as session:
        seam = tree.service("skills")
        yield SimpleNamespace(**{name: partial(getattr(seam, name), session) for name in ("list", "find", "files")})


async def list_skills(**keywords):
    async with skills_seam(**keywords) as skills:
        return {skill.name: skill.description for skill in await skills.list()}


async def files_of(name, **keywords):
    async with skills_seam(**keywords) as skills:
        return await skills.files(name)
