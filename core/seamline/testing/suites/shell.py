"""The rules for providers of `shell`."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

from seamline.shell import Shell
from seamline.subprocess import Launch
from seamline.testing.suites.suite import HEARTBEAT, STARTED, Suite, expect, read_all, require, rule


class ShellSuite(Suite[Shell]):
    """Tests any shell. For a language other than `sh`, override `commands` with commands that do the same."""

    key = "shell"
    commands: Mapping[str, str] = {
        "fail": "echo out; echo err >&2; exit 3",
        "quote": "printf '%s\\n' \"it's \\$x \\\"ö\\\"\"\n# A comment.\necho  'two  spaces'",
        "folder": "pwd",
        "variable": 'echo "$WORD"',
        "pagers": 'echo "$PAGER $GIT_PAGER $EDITOR $GIT_EDITOR"',
        "linger": f"({HEARTBEAT}) & {STARTED}; wait",
    }

    @rule("Pass the Launch to ctx.subprocess, and return the Process that you get.")
    async def test_output_and_status_come_back(self) -> None:
        """A command's output, error output and exit status are all returned."""
        expect(await self._run_command("fail"), ("out\nerr", 3), "(output, status)")

    @rule("Pass the command as one argument, and never embed it in another command line.")
    async def test_the_command_is_run_as_written(self) -> None:
        """Quotes, spaces and line breaks reach the shell unchanged."""
        expect(await self._run_command("quote"), ('it\'s $x "ö"\ntwo  spaces', 0), "(output, status)")

    @rule("Pass on dataclasses.replace(launch, env={**yours, **launch.env}).")
    async def test_the_launch_is_honoured(self) -> None:
        """A command runs in the folder, and with the variables, that its Launch names."""
        await self._sh("mkdir inner")
        launch = Launch(cwd="inner", env={"WORD": "heron", "PAGER": "mine"})
        folder, word, pagers = [await self._output(name, launch) for name in ("folder", "variable", "pagers")]
        expect((folder.rpartition("/")[2], word, pagers[:4]), ("inner", "heron", "mine"), "(folder, variable, pager)")

    @rule("Set PAGER and GIT_PAGER to cat, EDITOR to false, and GIT_EDITOR to true.")
    async def test_nothing_waits_for_a_person(self) -> None:
        """The user's pager and editor are not used, because nobody is there to close them."""
        require("users-own" not in (found := await self._output("pagers")), f"the pagers and editors are: {found}.")

    @rule("Start the shell with flags that skip start-up files, such as --norc --noprofile, and clear BASH_ENV.")
    async def test_no_start_up_file_is_read(self) -> None:
        """The user's start-up files do not run."""
        expect(await self._output("variable"), "", "the output of a command that prints nothing")

    @rule("Do not wrap or detach the Process from ctx.subprocess, because its kill method ends the children.")
    async def test_a_timeout_or_a_cancellation_ends_the_command(self) -> None:
        """A timeout or a cancellation ends the command and its children. The output so far is kept."""
        has_output = asyncio.Event()
        command = self.commands["linger"]
        running = asyncio.create_task(
            self._seam.run(self.session, command, timeout=60, on_output=lambda _: has_output.set())
        )
        await has_output.wait()
        running.cancel()
        await self._promptly(asyncio.wait([running]), "the cancellation")
        require(not await self._is_child_alive(), "a child runs after the cancellation.")
        expect((await self._run_command("linger", timeout=0.2))[1], None, "the status after a timeout")
        require(not await self._is_child_alive(), "a child runs after the timeout.")

    @rule('Add "subprocess" to inject, and start the shell with ctx.subprocess.spawn.')
    async def test_it_runs_through_the_subprocess_seam(self) -> None:
        """The shell starts through `subprocess`, so that it follows that seam into a sandbox or to another machine."""
        launcher, spawned = self._service("subprocess").adapter(), []
        spawn = launcher.spawn

        def record_spawn(*arguments: Any) -> Any:
            spawned.append(arguments)
            return spawn(*arguments)

        self._patcher.setattr(launcher, "spawn", record_spawn)
        await self._output("folder")
        require(spawned, "the command ran, and subprocess was not asked.")

    @rule("Make confined a property that returns ctx.subprocess.confined.")
    async def test_it_is_confined_only_if_its_world_is(self) -> None:
        """A shell is `confined` only if its `subprocess` is, because confined commands run without approval."""
        expect(getattr(self._seam.adapter(), "confined", False), self._service("subprocess").confined, "confined")

    @asynccontextmanager
    async def _set_up(self) -> AsyncIterator[None]:
        (home := self._workspace.with_name("users-home")).mkdir()
        for name in (".profile", ".bash_profile", ".bashrc", ".zshenv"):
            (home / name).write_text(f"echo {name} was read\n")
        pagers = dict.fromkeys(["PAGER", "GIT_PAGER", "EDITOR", "GIT_EDITOR"], "users-own")
        for name, value in (pagers | {"HOME": str(home), "BASH_ENV": str(home / ".bashrc"), "WORD": ""}).items():
            self._patcher.setenv(name, value)
        yield

    async def _run_command(self, name: str, timeout: float = 60) -> tuple[str, int | None]:
        output = bytearray()
        status = await self._seam.run(self.session, self.commands[name], timeout=timeout, on_output=output.extend)
        return output.decode(errors="replace").strip(), status

    async def _output(self, name: str, launch: Launch | None = None) -> str:
        process = await self._seam.spawn(self.session, self.commands[name], launch)
        return (await read_all(process.stdout)).decode(errors="replace").strip()
