import asyncio
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from seamline.sessions import Session
from seamline.subprocess import Launch, Process, Subprocess
from seamline.testing.suites.programs import HEARTBEAT, STARTED, drained, is_beating, sh, until_killed
from seamline.testing.suites.rules import expect, failure_of, require, rule
from seamline.testing.suites.suite import Suite

KEY = "conformance-key-0123456789"


class SubprocessSuite(Suite):
    """For any world that has a POSIX `sh`."""

    key = "subprocess"

    @rule("Give stdout and stderr a pipe each, or one for both with merge_stderr. Return the exit status from wait.")
    async def test_output_and_status_come_back(self) -> None:
        """Output and errors come back apart, or merged if that is asked for, and a failure is only a status."""
        for merge, wanted in (False, (b"out\n", b"err\n", 3)), (True, (b"out\nerr\n", b"", 3)):
            process = await self._spawn("echo out; echo err >&2; exit 3", Launch(merge_stderr=merge))
            found = await drained(process.stdout), await drained(process.stderr), await process.wait()
            expect(found, wanted, f"(stdout, stderr, status) with merge_stderr={merge}")

    @rule("Return minus the number of the signal, as Python does.")
    async def test_a_signal_is_a_negative_status(self) -> None:
        """A program that a signal ended has minus that signal as its status."""
        expect(await (await self._spawn("kill -TERM $$")).wait(), -15, "the status")

    @rule("Pass argv as it is. If it must go through a shell, as over ssh, use shlex.join.")
    async def test_arguments_stay_text(self) -> None:
        """No argument is split, expanded or run."""
        words = ["two words", "$HOME", "`id`; *", "it's", '"', "", "ö\n"]
        process = await self._subprocess.spawn(self.session, ["printf", "[%s]", *words])
        expect((await drained(process.stdout)).decode(), "".join(f"[{word}]" for word in words), "what it was given")

    @rule("Wait until the program has started, and raise FileNotFoundError or the like if it cannot.")
    async def test_a_missing_program_is_an_os_error(self) -> None:
        """A program or a folder that is not there is an OSError from spawn."""
        await failure_of(self._subprocess.spawn(self.session, ["no-such-program"]), OSError, "a missing program")
        await failure_of(self._spawn("true", Launch(cwd="no-such-folder")), OSError, "a missing folder")

    @rule("Start in the session's workspace, joined with launch.cwd. Add launch.env to the world's own variables.")
    async def test_the_folder_and_the_variables_are_set(self) -> None:
        """A program runs in the workspace that `fs` has, or in `cwd` from there, with `env` added."""
        workspace = (await self._seam("fs").resolve(self.session, ".")).path
        expect(await self._sh("mkdir inner; pwd -P"), workspace, "the folder")
        launch = Launch(cwd="inner", env={"WORD": "it's $x"})
        shown = await self._sh('pwd -P; echo "$WORD${PATH:+.}"', launch)
        expect(shown, f"{workspace}/inner\nit's $x.", "with a Launch")

    @rule("Start from ctx.environment(), or from nothing, and never from os.environ.")
    async def test_credentials_are_hidden(self) -> None:
        """A program sees no model's key, under any name."""
        require(KEY not in await self._sh("env"), "`env` shows the key in OPENAI_API_KEY, or a copy of it.")

    @rule("Open a pipe only for Launch(stdin=True). Otherwise give it /dev/null, and never the harness's own input.")
    async def test_input_is_empty_or_written(self) -> None:
        """A program reads an empty input, unless it is to be written to. Then it can answer before the input ends."""
        with _own_input(b"meant for the harness"):
            expect(await self._promptly(self._sh("cat"), "`cat` with no input"), "", "what it read")
        process = await self._spawn("cat", Launch(stdin=True))
        await process.write(b"\xff")
        expect(await self._promptly(process.stdout.read(9), "the echo of one byte"), b"\xff", "the echo")
        await process.close_stdin()
        expect(await self._promptly(process.wait(), "ending after its input"), 0, "the status")

    @rule("Pass bytes on as they are, with no decoding, no lines and no limit.")
    async def test_much_binary_output_arrives_whole(self) -> None:
        """Megabytes with no line break and no valid text come through, in reads of at most the size asked for."""
        process = await self._spawn(r"head -c 2000000 /dev/zero | tr '\0' '\377'")
        first = await process.stdout.read(10)
        require(0 < len(first) <= 10, f"read(10) gave {len(first)} bytes.")
        content = first + await drained(process.stdout)
        expect((len(content), content.strip(b"\xff")), (2_000_000, b""), "(length, wrong bytes)")

    @rule("Start it in a session of its own, as setsid does, and ask for no pseudo-terminal.")
    async def test_there_is_no_terminal(self) -> None:
        """A program has no terminal to prompt on."""
        found = await self._sh("if (: < /dev/tty) 2> /dev/null || [ -t 1 ]; then echo one; fi")
        expect(found, "", "the terminal found")
        theirs = await self._sh("cut -d ' ' -f 6 /proc/self/stat 2> /dev/null || true")  # Tests may have no terminal.
        require(int(theirs or 0) <= 1 or int(theirs) != os.getsid(0), "it is in the harness's own session.")

    @rule("Open a pseudo-terminal of that size, and make it the controlling terminal of a new session.")
    async def test_a_terminal_is_given_when_asked_for(self) -> None:
        """With `terminal`, a program has one of that size, on which it reads what is typed, and Ctrl-C works."""
        script = 'stty size < /dev/tty && read word && echo "got $word" >&2 && while :; do sleep 0.1; done'
        process, shown = await self._spawn(script, Launch(terminal=(91, 17))), b""
        for wanted, keys in (b"17 91", b"heron\r"), (b"got heron", b"\x03"):
            while wanted not in shown:
                shown += (data := await self._promptly(process.stdout.read(99), f"showing {wanted!r}"))
                require(data, f"it showed {shown!r}, and not {wanted!r}.")
            await process.write(keys)
        expect(await self._promptly(process.wait(), "ending after Ctrl-C"), -2, "the status")

    @rule("End the output when the program exits, and not when the last holder of its pipe does.")
    async def test_a_child_in_the_background_holds_nothing_up(self) -> None:
        """Output ends and wait returns when the program exits. What it left in the background goes on."""
        expect(await self._promptly(self._sh(f"({HEARTBEAT}) & {STARTED}"), "the program"), "started", "the output")
        still_runs = await is_beating(self._subprocess, self.session)
        require(still_runs, "the child had ended before its program was done with.")

    @rule("Kill the whole process group, or the container, and wait for that before returning.")
    async def test_kill_ends_the_children_too(self) -> None:
        """`kill` ends the program and all that it started, even what ignores SIGTERM. It may be called twice."""
        process = await self._beating(self.session, "trap '' TERM; ")
        for _ in range(2):
            await self._promptly(process.kill(), "kill")
        require(not await is_beating(self._subprocess, self.session), "a child still runs.")
        require(await self._promptly(process.wait(), "wait after kill") < 0, "the status after kill is not negative.")

    @rule("Keep the processes in a session.resource, which kills them when it closes.")
    async def test_nothing_outlives_its_session(self) -> None:
        """What is still running ends with its session."""
        async with self._new_session() as other:
            await self._beating(other)
        require(not await is_beating(self._subprocess, self.session), "a child still runs.")

    @rule("Run it under something that ends it when a pipe from the harness closes. No cleanup runs after kill -9.")
    async def test_nothing_outlives_the_harness(self) -> None:
        """What is still running ends when the harness dies, even by kill -9."""
        await until_killed(self._patches, "spawn", f"({HEARTBEAT}) & {STARTED}; sleep 10")
        deadline = asyncio.get_running_loop().time() + min(self.patience, 2)
        while await is_beating(self._subprocess, self.session):
            require(asyncio.get_running_loop().time() < deadline, "a child still runs.")

    @property
    def _subprocess(self) -> Subprocess:
        subprocess: Subprocess = self._seam("subprocess")
        return subprocess

    @asynccontextmanager
    async def _prepared(self) -> AsyncIterator[None]:
        for name in ("OPENAI_API_KEY", "INNOCENT_COPY"):
            self._patcher.setenv(name, KEY)
        yield

    async def _spawn(self, script: str, launch: Launch | None = None) -> Process:
        return await self._subprocess.spawn(self.session, ["sh", "-c", script], launch)

    async def _sh(self, script: str, launch: Launch | None = None) -> str:
        return await sh(self._subprocess, self.session, script, launch)

    async def _beating(self, session: Session, before: str = "") -> Process:
        process = await self._subprocess.spawn(session, ["sh", "-c", f"{before}({HEARTBEAT}) & {STARTED}; wait"])
        await process.stdout.read(99)
        return process


@contextmanager
def _own_input(content: bytes) -> Iterator[None]:
    """pytest leaves this process an empty one, which would hide that a program has inherited it."""
    (reading, writing), before = os.pipe(), os.dup(0)
    os.write(writing, content)
    os.close(writing)
    os.dup2(reading, 0)
    try:
        yield
    finally:
        os.dup2(before, 0)
        os.close(before)
        os.close(reading)
