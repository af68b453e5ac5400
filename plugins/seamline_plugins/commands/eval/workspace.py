"""Starts an arm in a new workspace. A row such as an MCP server then has no state from another trial."""

import asyncio
import itertools
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from pathlib import Path

from seamline import SeamlineError, cli
from seamline.sessions import Session, Sessions
from seamline_plugins.commands.eval.arms import Arm
from seamline_plugins.commands.eval.task import EvalTask

# The pipe closes when the trial ends, and also after kill -9. Neither command follows a link that the agent made.
_REMOVE_AT_END = 'read -r line || sleep 2; chmod -R u+rwx "$0"; rm -rf "$0"'
_PREFIX = f"seamline-eval-{os.urandom(4).hex()}"
OpenSession = Callable[[Sessions, str], AbstractAsyncContextManager[Session]]


def _open_unstored(sessions: Sessions, cwd: str) -> AbstractAsyncContextManager[Session]:
    return sessions.open(cwd=cwd, stored=False)


@asynccontextmanager
async def fresh_session(
    arm: Arm, task: EvalTask, open: OpenSession = _open_unstored
) -> AsyncIterator[tuple[cli.Composition, Session]]:
    """Yield the running profile, and a session whose world has started."""
    async with _temporary_workspace() as workspace:
        task.write_files(workspace)
        profile = arm.compose(task, str(workspace))
        arm.check_unchanged()
        if not profile.service("subprocess").confined:
            raise SeamlineError("USAGE", "its commands would not be confined. Remove the row that swaps subprocess.")
        for name in arm.copied:
            (workspace / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(name, workspace / name)
        async with profile.started(), open(profile.service("sessions"), str(workspace)) as session:
            fs = profile.service("fs")
            await fs.scratch(session)
            # A hook whose script is missing would refuse every call. A branch may have another world.
            has_one_world = not any(
                key.endswith("/subprocess") for row in profile.rows.values() for key in row.provides
            )
            for script, row in arm.scripts.items() if has_one_world else ():
                if not await fs.stat(session, (await fs.resolve(session, script)).path):
                    advice = f"Give its absolute path, and add its folder to {arm.world}.read or to the task's image."
                    raise SeamlineError("START", f'"{row}" runs {script}, which the trial\'s world lacks. {advice}')
            yield profile, session


@asynccontextmanager
async def _temporary_workspace() -> AsyncIterator[Path]:
    folder = _make_folder()
    pipe, null = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
    remover = await asyncio.create_subprocess_exec(
        "/bin/sh", "-c", _REMOVE_AT_END, folder, stdin=pipe, stdout=null, stderr=null, env={}, start_new_session=True
    )
    try:
        (workspace := Path(folder, "work")).mkdir()
        yield workspace
    finally:
        await remover.communicate(b"\n")


def _make_folder() -> str:
    """Reuse the name of a finished trial's folder. The path is in the prompt, so a new name would add noise."""
    numbers = itertools.count(1)
    while True:
        with suppress(FileExistsError):
            os.mkdir(folder := os.path.realpath(tempfile.gettempdir()) + f"/{_PREFIX}-{next(numbers)}", 0o700)
            return folder
