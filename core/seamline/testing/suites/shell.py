import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

from seamline.shell import Shell
from seamline.subprocess import Launch
from seamline.testing.suites.programs import HEARTBEAT, STARTED, drained, is_beating, sh
from seamline.testing.suites.rules import expect, require, rule
from seamline.testing.suites.suite import Suite


class ShellSuite(Suite):
    """For any shell. One with another language overrides `commands`, each of which must do what it does in `sh`."""

    key = "shell"
    commands: Mapping[str, str] = {
        "fail": "echo out; echo err >&2; exit 3",
        "quote": "printf '%s\\n' \"it's \\$x \\\"ö\\\"\"\n# A comment.\necho  'two  spaces'",
        "folder": "pwd",
        "variable": 'echo "$WORD"',
        "pagers": 'echo "$PAGER $GIT_PAGER $EDITOR $GIT_EDITOR"',
        "linger": f"({HEARTBEAT}) & {STARTED}; wait",
    }

    @rule("Return the Process that ctx.subprocess gives, and pass the Launch on.")
    async def test_output_and_status_come_back(self) -> None:
        """A command's output, its errors and its exit status all come back."""
        expect(await self._run_command("fail"), ("out\nerr", 3), "(output, status)")

    @rule("Pass the command as one argument, and never build it into another command line.")
    async def test_the_command_is_run_as_written(self) -> None:
        """Quotes, spaces and line breaks reach the shell unchanged."""
        expect(await self._run_command("quote"), ('it\'s $x "ö"\ntwo  spaces', 0), "(output, status)")

    @rule("Pass on dataclasses.replace(launch, env={**yours, **launch.env}).")
    async def test_the_launch_is_honoured(self) -> None:
        """The folder and the variables of a Launch hold."""
        await sh(self._seam("subprocess"), self.session, "mkdir inner")
        launch = Launch(cwd="inner", env={"WORD": "heron", "PAGER": "mine"})
        folder, word, pagers = [await self._output(name, launch) for name in ("folder", "variable", "pagers")]
        expect((folder.rpartition("/")[2], word, pagers[:4]), ("inner", "heron", "mine"), "(folder, variable, pager)")

    @rule("Set PAGER and GIT_PAGER to cat, EDITOR to false, and GIT_EDITOR to true.")
    async def test_nothing_waits_for_a_person(self) -> None:
        """The user's pager and editor are not used, since nobody is there to close them."""
        require("users-own" not in (found := await self._output("pagers")), f"the pagers and editors are: {found}.")

    @rule("Start the shell with its switch for that, such as --norc --noprofile, and clear BASH_ENV.")
    async def test_no_start_up_file_is_read(self) -> None:
        """The user's start-up files do not run."""
        expect(await self._output("variable"), "", "the output of a command that prints nothing")

    @rule("Do not wrap or detach the Process that ctx.subprocess gives: its kill ends the children.")
    async def test_a_timeout_or_a_cancellation_ends_the_command(self) -> None:
        """A timeout or a cancellation ends the command and its children. The output so far is kept."""
        has_output = asyncio.Event()
        command = self.commands["linger"]
        running = asyncio.create_task(
            self._shell.run(self.session, command, timeout=60, on_output=lambda _: has_output.set())
        )
        await has_output.wait()
        running.cancel()
        await self._promptly(asyncio.wait([running]), "the cancellation")
        require(not await is_beating(self._seam("subprocess"), self.session), "a child runs after the cancellation.")
        expect((await self._run_command("linger", timeout=0.2))[1], None, "the status after a timeout")
        require(not await is_beating(self._seam("subprocess"), self.session), "a child runs after the timeout.")

    @rule('Add "subprocess" to inject, and start the shell with ctx.subprocess.spawn.')
    async def test_it_runs_through_the_subprocess_seam(self) -> None:
        """The shell is started through `subprocess`, so that it moves into a sandbox or to another machine with it."""
        launcher, spawned = self._seam("subprocess").adapter(), []
        spawn = launcher.spawn

        def noting(*arguments: Any) -> Any:
            spawned.append(arguments)
            return spawn(*arguments)

        self._patcher.setattr(launcher, "spawn", noting)
        await self._output("folder")
        require(spawned, "the command ran, and subprocess was not asked.")

    @rule("Make confined a property that returns ctx.subprocess.confined.")
    async def test_it_is_confined_only_if_its_world_is(self) -> None:
        """Confined commands run without approval, so a shell says what its `subprocess` says."""
        expect(getattr(self._shell.adapter(), "confined", False), self._seam("subprocess").confined, "confined")

    @property
    def _shell(self) -> Shell:
        shell: Shell = self._seam("shell")
        return shell

    @asynccontextmanager
    async def _prepared(self) -> AsyncIterator[None]:
        (home := self._workspace.with_name("users-home")).mkdir()
        for name in (".profile", ".bash_profile", ".bashrc", ".zshenv"):
            (home / name).write_text(f"echo {name} was read\n")
        pagers = dict.fromkeys(["PAGER", "GIT_PAGER", "EDITOR", "GIT_EDITOR"], "users-own")
        for name, value in (pagers | {"HOME": str(home), "BASH_ENV": str(home / ".bashrc"), "WORD": ""}).items():
            self._patcher.setenv(name, value)
        yield

    async def _run_command(self, name: str, timeout: float = 60) -> tuple[str, int | None]:
        output = bytearray()
        status = await self._shell.run(self.session, self.commands[name], timeout=timeout, on_output=output.extend)
        return output.decode(errors="replace").strip(), status

    async def _output(self, name: str, launch: Launch | None = None) -> str:
        process = await self._shell.spawn(self.session, self.commands[name], launch)
        return (await drained(process.stdout)).decode(errors="replace").strip()
