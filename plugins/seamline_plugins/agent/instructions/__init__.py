"""Gives the model the instructions in AGENTS.md and CLAUDE.md files.

The user's own file, and the files from the repository's root down to the workspace, are in the system prompt. The file
of a subfolder is a notice, which is added when the model works there.
"""

import posixpath
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import PurePosixPath

from pydantic import Field

from seamline import Context, Finding, PluginConfig, Power, SeamlineError, hookimpl, seamline_home
from seamline._util import Json, event_types, logger
from seamline.agent import Step
from seamline.fs import Fs
from seamline.llm import Reply
from seamline.powers import escape_path
from seamline.sessions import Session
from seamline.text import inert
from seamline_plugins._shared.instruction_files import NAMES, InstructionReader, LocalFiles, WorldFiles, read_personal
from seamline_plugins._shared.observations import observations, observe
from seamline_plugins.agent.instructions.subfolders import Subfolders, repeat_lost_notices

inject = ["agent", "fs"]

PERSONAL = "personal instructions"
Next = Callable[[Step], Awaitable[Reply]]


class Config(PluginConfig):
    personal: bool = Field(True, description="Read the AGENTS.md in Seamline's home.")
    subfolders: bool = Field(True, description="Give the model a subfolder's instructions when it works there.")


class _SessionState:
    def __init__(self) -> None:
        self.subfolders: Subfolders | None = None  # For the current turn.
        self.warnings: set[str] = set()

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.add(text)
            logger.warning("%s", inert(text))


class Instructions:
    def __init__(self, fs: Fs, config: Config) -> None:
        self.fs = fs
        self.config = config

    async def section(self, session: Session) -> str:
        state, parts = session.memo(self, _SessionState), []
        if self.config.personal and (personal := await _personal_text(session, state.warn)):
            parts += ["Follow the user's instructions:", personal]
        folders = await _folders_from_root(self.fs, session)
        reader = InstructionReader(WorldFiles(self.fs, session, folders[0]), session, state.warn)
        # A log of release 0.1.0 must still replay. That release read only these folders' AGENTS.md, with no imports.
        is_old_log = any(each["first_release"] for each in session.history.recall(event_types.REPLAY_TURN)[-1:])
        names, imports = (NAMES[:1], False) if is_old_log else (NAMES, True)
        if texts := [text for folder in folders if (text := (await reader.read_folder(folder, names, imports))[1])]:
            parts += ["Follow the project's instructions:", *texts]
        if self.config.subfolders and not is_old_log:
            state.subfolders = Subfolders(session, reader, folders[-1])
            repeat_lost_notices(session)
        return "\n\n".join(parts)

    async def visit_subfolders(self, step: Step, next: Next) -> Reply:
        if step.number > 1 and (subfolders := step.session.memo(self, _SessionState).subfolders):
            await subfolders.visit()
        return await next(step)

    async def restore(self, step: Step, next: Next) -> Reply:
        repeat_lost_notices(step.session)
        return await next(step)

    async def doctor(self, session: Session) -> AsyncIterator[Finding]:
        """Name the files that are used, and any file that another one hides."""
        folders, warnings = await _folders_from_root(self.fs, session), list[str]()
        reader = InstructionReader(WorldFiles(self.fs, session, folders[0]), session, warnings.append)
        for folder in folders:
            name, text = await reader.read_folder(folder)
            if name:
                yield Finding("ok", f"the model is given {posixpath.join(folder, name)}")
                other = hidden = ""
                with suppress(SeamlineError):  # A file that is not used cannot be a problem.
                    other, hidden = await reader.read_folder(folder, NAMES[NAMES.index(name) + 1 :])
                if other and hidden not in (text, name, f"@{name}"):
                    fix = f'To use both, add the line "@{other}" to {name}.'
                    yield Finding("warning", f"{posixpath.join(folder, other)} is not used, since {name} is.", fix)
        for warning in warnings:
            yield Finding("warning", warning, "Allow the file to be read, or stop referring to it.")


async def _personal_text(session: Session, warn: Callable[[str], None]) -> str:
    """Return the user's own instructions. They are logged, so that a replay works on another person's machine."""

    def latest() -> str:
        return next((each["text"] for each in reversed(observations(session, PERSONAL))), "")

    async def find_change() -> Json | None:
        text = await read_personal(InstructionReader(LocalFiles(), session, warn))
        return None if session.masked(text) == latest() else {"text": text}

    await observe(session, PERSONAL, find_change)
    return latest()


async def _folders_from_root(fs: Fs, session: Session) -> list[str]:
    """Return the folders from the top of the repository down to the workspace, or else only the workspace."""
    workspace, folders = PurePosixPath((await fs.resolve(session, ".")).path), []
    for folder in (workspace, *workspace.parents):
        folders.append(str(folder))
        if await fs.stat(session, str(folder / ".git")):
            return folders[::-1]
    return folders[:1]


def _powers(config: Config) -> list[Power]:
    return [Power("read", escape_path(seamline_home() / NAMES[0]), setting="personal")] if config.personal else []


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    instructions = Instructions(ctx.fs, config)
    ctx.agent.add_prompt(instructions.section)
    ctx.doctor(instructions.doctor)
    ctx.declare_powers(lambda: _powers(config))
    if not config.subfolders:
        return
    ctx.on("agent/step", instructions.visit_subfolders)

    @ctx.lifespan
    @asynccontextmanager
    async def restore_after_compaction() -> AsyncIterator[None]:
        ctx.on("agent/step", instructions.restore)  # Added at start, it runs after any row's compaction.
        yield
