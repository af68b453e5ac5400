"""The rules for providers of `subprocess`."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from seamline.sessions import Session
from seamline.subprocess import Launch, Process, Subprocess
from seamline.testing.suites.second_harness import run_then_kill
from seamline.testing.suites.suite import HEARTBEAT, STARTED, Suite, error_of, expect, read_all, require, rule

KEY = "conformance-key-0123456789"


class SubprocessSuite(Suite[Subprocess]):
    """Tests any world that has a POSIX `sh`."""

    key = "subprocess"

    @rule("Give stdout and stderr a pipe each, or one for both with merge_stderr. Return the exit status from wait.")
    async def test_output_and_status_come_back(self) -> None:
        """stdout and stderr are separate unless merging is requested. A failing program only has a non-zero status."""
        for merge, wanted in (False, (b"out\n", b"err\n", 3)), (True, (b"out\nerr\n", b"", 3)):
            process = await self._spawn("echo out; echo err >&2; exit 3", Launch(merge_stderr=merge))
            found = await read_all(process.stdout), await read_all(process.stderr), await process.wait()
            expect(found, wanted, f"(stdout, stderr, status) with merge_stderr={merge}")

    @rule("Return -N for signal N, as Python's subprocess module does.")
    async def test_a_signal_is_a_negative_status(self) -> None:
        """If a signal ends a program, the exit status is the negative of the signal's number."""
        expect(await (await self._spawn("kill -TERM $$")).wait(), -15, "the status")

    @rule("Pass argv as it is. If it must go through a shell, as over ssh, use shlex.join.")
    async def test_arguments_stay_text(self) -> None:
        """No argument is split, expanded or run."""
        words = ["two words", "$HOME", "`id`; *", "it's", '"', "", "ö\n"]
        process = await self._seam.spawn(self.session, ["printf", "[%s]", *words])
        expect((await read_all(process.stdout)).decode(), "".join(f"[{word}]" for word in words), "what it was given")

    @rule("Wait until the program has started, and raise an OSError such as FileNotFoundError if it cannot start.")
    async def test_a_missing_program_is_an_os_error(self) -> None:
        """`spawn` raises OSError if the program or the folder does not exist."""
        await error_of(self._seam.spawn(self.session, ["no-such-program"]), OSError, "a missing program")
        await error_of(self._spawn("true", Launch(cwd="no-such-folder")), OSError, "a missing folder")

    @rule("Start in the session's workspace, joined with launch.cwd. Add launch.env to the world's own variables.")
    async def test_the_folder_and_the_variables_are_set(self) -> None:
        """A program runs in the workspace of `fs`, or in `cwd` relative to that workspace, with `env` added."""
        workspace = (await self._service("fs").resolve(self.session, ".")).path
        expect(await self._sh("mkdir inner; pwd -P"), workspace, "the folder")
        launch = Launch(cwd="inner", env={"WORD": "it's $x"})
        shown = await self._sh('pwd -P; echo "$WORD${PATH:+.}"', launch)
        expect(shown, f"{workspace}/inner\nit's $x.", "with a Launch")

    @rule("Start from ctx.environment(), or from nothing, and never from os.environ.")
    async def test_credentials_are_hidden(self) -> None:
        """A program cannot see a model's key, under any variable name."""
        require(KEY not in await self._sh("env"), "`env` shows the key in OPENAI_API_KEY, or a copy of it.")

    @rule("Open a pipe only for Launch(stdin=True). Otherwise use /dev/null, and never the harness's own stdin.")
    async def test_input_is_empty_or_written(self) -> None:
        """A program's stdin is empty by default. With `stdin=True`, the program can reply before its input ends."""
        with _replace_stdin(b"meant for the harness"):
            expect(await self._promptly(self._sh("cat"), "`cat` with no input"), "", "what it read")
        process = await self._spawn("cat", Launch(stdin=True))
        await process.write(b"\xff")
        expect(await self._promptly(process.stdout.read(9), "the echo of one byte"), b"\xff", "the echo")
        await process.close_stdin()
        expect(await self._promptly(process.wait(), "ending after its input"), 0, "the status")

    @rule("Pass bytes on unchanged. Do not decode them, split them into lines, or limit their total size.")
    async def test_much_binary_output_arrives_whole(self) -> None:
        """Megabytes of binary output with no line break arrive complete, in reads of at most the requested size."""
        process = await self._spawn(r"head -c 2000000 /dev/zero | tr '\0' '\377'")
        first = await process.stdout.read(10)
        require(0 < len(first) <= 10, f"read(10) gave {len(first)} bytes.")
        content = first + await read_all(process.stdout)
        expect((len(content), content.strip(b"\xff")), (2_000_000, b""), "(length, wrong bytes)")

    @rule("Start the program in a new POSIX session, as setsid does, and do not request a pseudo-terminal.")
    async def test_there_is_no_terminal(self) -> None:
        """By default, a program has no terminal on which it could prompt."""
        found = await self._sh("if (: < /dev/tty) 2> /dev/null || [ -t 1 ]; then echo one; fi")
        expect(found, "", "the terminal found")
        # Tests may have no terminal to inherit, so check the POSIX session too.
        session_id = await self._sh("cut -d ' ' -f 6 /proc/self/stat 2> /dev/null || true")
        require(int(session_id or 0) <= 1 or int(session_id) != os.getsid(0), "it is in the harness's own session.")

    @rule("Open a pseudo-terminal of that size, and make it the controlling terminal of a new session.")
    async def test_a_terminal_is_given_when_asked_for(self) -> None:
        """With `terminal`, a program has a terminal of that size, reads what is typed there, and receives Ctrl-C."""
        script = 'stty size < /dev/tty && read word && echo "got $word" >&2 && while :; do sleep 0.1; done'
        process, shown = await self._spawn(script, Launch(terminal=(91, 17))), b""
        for wanted, keys in (b"17 91", b"heron\r"), (b"got heron", b"\x03"):
            while wanted not in shown:
                shown += (data := await self._promptly(process.stdout.read(99), f"showing {wanted!r}"))
                require(data, f"it showed {shown!r}, and not {wanted!r}.")
            await process.write(keys)
        expect(await self._promptly(process.wait(), "ending after Ctrl-C"), -2, "the status")

    @rule("End the output when the program exits. Do not wait for its children to close the pipe.")
    async def test_a_child_in_the_background_holds_nothing_up(self) -> None:
        """The output ends and `wait` returns when the program exits. Its background children keep running."""
        expect(await self._promptly(self._sh(f"({HEARTBEAT}) & {STARTED}"), "the program"), "started", "the output")
        require(await self._is_child_alive(), "the background child ended with its program.")

    @rule("Kill the entire process group or container, and wait until it has ended before you return.")
    async def test_kill_ends_the_children_too(self) -> None:
        """`kill` ends the program and all its children, even if they ignore SIGTERM. It can be called twice."""
        process = await self._spawn_heartbeat(self.session, "trap '' TERM; ")
        for _ in range(2):
            await self._promptly(process.kill(), "kill")
        require(not await self._is_child_alive(), "a child still runs.")
        require(await self._promptly(process.wait(), "wait after kill") < 0, "the status after kill is not negative.")

    @rule("Keep the processes in a session.resource, which kills them when it closes.")
    async def test_nothing_outlives_its_session(self) -> None:
        """A program that is still running ends when its session closes."""
        async with self._new_session() as other:
            await self._spawn_heartbeat(other)
        require(not await self._is_child_alive(), "a child still runs.")

    @rule("No cleanup runs after kill -9. Have a supervisor end the program when a pipe from the harness closes.")
    async def test_nothing_outlives_the_harness(self) -> None:
        """A program that is still running ends when the harness dies, even by kill -9."""
        await run_then_kill(self._patches, "spawn", f"({HEARTBEAT}) & {STARTED}; sleep 10")
        deadline = asyncio.get_running_loop().time() + min(self.patience, 2)
        while await self._is_child_alive():
            require(asyncio.get_running_loop().time() < deadline, "a child still runs.")

    @asynccontextmanager
    async def _set_up(self) -> AsyncIterator[None]:
        for name in ("OPENAI_API_KEY", "INNOCENT_COPY"):
            self._patcher.setenv(name, KEY)
        yield

    async def _spawn(self, script: str, launch: Launch | None = None) -> Process:
        return await self._seam.spawn(self.session, ["sh", "-c", script], launch)

    async def _spawn_heartbeat(self, session: Session, before: str = "") -> Process:
        process = await self._seam.spawn(session, ["sh", "-c", f"{before}({HEARTBEAT}) & {STARTED}; wait"])
        await process.stdout.read(99)
        return process


@contextmanager
def _replace_stdin(content: bytes) -> Iterator[None]:
    """Give this process a stdin with content. With pytest's empty stdin, an inherited stdin would go unnoticed."""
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
