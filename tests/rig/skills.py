"""Skills on disk, and what the seam makes of them."""

from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from seamline._harness.flags import Flags, compose


def add_skill(folder, description="Does it", body="Do it well.", head="", files=()):
    """`folder` is from the workspace."""
    instructions = f"---\ndescription: {description}\n{head}---\n{body}\n"
    for name, content in {"SKILL.md": instructions, **dict(files)}.items():
        (file := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(folder).absolute()


@asynccontextmanager
async def library(cwd=".", **flags):
    """The methods of the seam, in one session."""
    cwd = str(Path(cwd).absolute())
    tree = compose(Flags("base", patch="skills", **flags), cwd=cwd)
    tree.raise_problems()
    async with tree.started(), tree.service("sessions").open(cwd=cwd, stored=False) as session:
        seam = tree.service("skills")
        yield SimpleNamespace(**{name: partial(getattr(seam, name), session) for name in ("list", "find", "files")})


async def listed(**keywords):
    async with library(**keywords) as skills:
        return {skill.name: skill.description for skill in await skills.list()}


async def files_of(name, **keywords):
    async with library(**keywords) as skills:
        return await skills.files(name)
