import asyncio
import posixpath
import re

from pydantic import StrictBool

from seamline import SeamlineError
from seamline.fs import Fs
from seamline.llm import Image
from seamline.sessions import Session
from seamline.skills import INSTRUCTIONS, Bundle, Skills
from seamline.text import counted
from seamline.tools import MAX_IMAGE_BYTES, ToolError, image_from
from seamline_plugins.tools.skill.keeping import Keeping

PATHS_SHOWN = 50
MAX_TEXT_BYTES = 150_000


class Loading:
    def __init__(self, skills: Skills, fs: Fs, keeping: Keeping) -> None:
        self.skills = skills
        self.fs = fs
        self.keeping = keeping

    async def skill(
        self, session: Session, name: str, file: str | None = None, copy: StrictBool = False
    ) -> str | Image:
        """Load the instructions of a listed skill, or of one that the user calls for as /name.
        `file` gives one of its other files instead. `copy` puts all where commands can run them."""
        bundle = await self.skills.find(session, name.removeprefix("/"))
        if bundle.skill.is_manual and not self._is_called_for(session, bundle.skill.name):
            raise ToolError(f'Only the user starts "{bundle.skill.name}", by writing /{bundle.skill.name}.')
        if copy:
            return await self._copy(session, bundle)
        if file:
            return _shown(file, (await bundle.read(posixpath.normpath(file))).content)
        instructions, others = await asyncio.gather(bundle.read(), _other_files(bundle))
        return _text(instructions.content).strip() + others

    def _is_called_for(self, session: Session, name: str) -> bool:
        """By the user, and so not in the task that a model gave its subagent."""
        call = re.compile(rf"(?<![\w./~-])/{re.escape(name)}(?![\w/-]|\.\w)")
        was_loaded = any(load["name"] == name for load in self.keeping.loads(session))
        return was_loaded or any(call.search(message.text) for message in session.root.history.asked)

    async def _copy(self, session: Session, bundle: Bundle) -> str:
        """Only on request, since a scratch folder does not last through a resume, as the instructions must."""
        files, scratch = await asyncio.gather(bundle.files(), self.fs.scratch(session))
        folder = f"{scratch}/skills/{bundle.skill.name}"
        await asyncio.gather(*(self.fs.write(session, f"{folder}/{path}", files[path].content) for path in files))
        advice = "Run a script with its interpreter, since no copy is executable. If they are gone later, copy again."
        return f"Copied {counted(len(files), 'file')} to {folder}\n{advice}"


async def _other_files(bundle: Bundle) -> str:
    try:
        paths = [path for path in await bundle.paths() if path != INSTRUCTIONS]
    except SeamlineError as error:  # The instructions are of use without them.
        return f"\n\n[Its other files cannot be listed: {error.message}]"
    if not paths:
        return ""
    paths.sort(key=lambda path: path.count("/"))
    listed = ", ".join(paths[:PATHS_SHOWN])
    if len(paths) > PATHS_SHOWN:
        listed += f", and {len(paths) - PATHS_SHOWN:,} more"
    if bundle.skill.folder:
        return f"\n\n[Its paths start from {bundle.skill.folder}, which also holds: {listed}]"
    return f"\n\n[Its folder is not in the workspace. Use `file` to read these, or `copy` to run them: {listed}]"


def _shown(path: str, content: bytes) -> str | Image:
    if len(content) <= MAX_IMAGE_BYTES and (image := image_from(content)):
        return image
    if b"\0" in content or len(content) > MAX_TEXT_BYTES:
        raise ToolError(f"{path} is binary or too long to show ({len(content):,} bytes). Use `copy`, and work on that.")
    return _text(content) or "[The file is empty.]"


def _text(content: bytes) -> str:
    return re.sub(r"\r\n?", "\n", content.decode("utf-8-sig", "replace"))
