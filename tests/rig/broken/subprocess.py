"""Broken providers of `subprocess`."""

import asyncio
import os
import subprocess
import sys
from contextlib import asynccontextmanager
from dataclasses import replace

from rig.broken.registry import breaks
from seamline_plugins.subprocess import local


class Programs(local.Local):
    """A correct provider. A subclass breaks it by changing the arguments, the launch or the process."""

    suite = "SubprocessSuite"
    argv = launch = process = staticmethod(lambda value: value)

    @classmethod
    def install(cls, ctx, config):
        ctx.subprocess.register(["own"], cls(ctx, local.Config()))

    async def spawn(self, session, argv, launch):
        return self.process(await super().spawn(session, self.argv(argv), self.launch(launch)))


class Unkillable:
    def __init__(self, process):
        self.stdout, self.stderr, self.wait = process.stdout, process.stderr, process.wait

    async def kill(self):
        pass


def change_launch(**fields):
    return staticmethod(lambda launch: replace(launch, **fields))


@breaks("output_and_status_come_back", "merge_stderr=False")
class AlwaysMerges(Programs):
    launch = change_launch(merge_stderr=True)


@breaks("a_signal_is_a_negative_status", "was 143")
class AnswersLikeAShell(Programs):
    argv = staticmethod(lambda argv: ["sh", "-c", '"$@"; exit $?', "-", *argv])


@breaks("a_missing_program_is_an_os_error", "should raise OSError")
class StartsAShellFirst(AnswersLikeAShell):
    pass


@breaks("arguments_stay_text", "what it was given")
class JoinsWithSpaces(Programs):
    argv = staticmethod(lambda argv: ["sh", "-c", " ".join(argv[:4])])


@breaks("the_folder_and_the_variables_are_set", "with a Launch")
class IgnoresTheFolder(Programs):
    launch = change_launch(cwd=None)


@breaks("credentials_are_hidden", "shows the key")
class PassesEverythingOn(Programs):
    launch = change_launch(env=os.environ)


@breaks("input_is_empty_or_written", "with no input took over")
class AlwaysOpensInput(Programs):
    launch = change_launch(stdin=True)


@breaks("input_is_empty_or_written", "meant for the harness")
class InheritsInput(Programs):
    async def spawn(self, session, argv, launch):
        return await asyncio.create_subprocess_exec(*argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


@breaks("much_binary_output_arrives_whole", "read(10) gave")
class IgnoresTheSize(Programs):
    def process(self, process):
        read = process.stdout.read
        process.stdout.read = lambda size: read(1 << 16)
        return process


@breaks("there_is_no_terminal", "was 'one'")
class AsksForATerminal(Programs):
    argv = staticmethod(lambda argv: [sys.executable, "-c", "import pty, sys; pty.spawn(sys.argv[1:])", *argv])


@breaks("a_terminal_is_given_when_asked_for", "and not b'17 91'")
class HasOnlyPipes(Programs):
    launch = change_launch(terminal=None)


@breaks("a_child_in_the_background_holds_nothing_up", "the program took over")
class WaitsForThePipe(Programs):
    argv = staticmethod(lambda argv: ["sh", "-c", '"$@" | cat', "-", *argv])


@breaks("kill_ends_the_children_too", "a child still runs")
class KillsNothing(Programs):
    process = Unkillable


@breaks("nothing_outlives_its_session", "a child still runs")
class KeepsProcessesOnItself(Programs):
    @classmethod
    def install(cls, ctx, config):
        ctx.subprocess.register(["own"], provider := cls(ctx, local.Config()))

        @ctx.lifespan
        @asynccontextmanager
        async def one_session_for_all():
            async with ctx.sessions.open(stored=False) as provider.session:
                yield

    async def spawn(self, session, argv, launch):
        return await super().spawn(self.session, argv, launch)


@breaks("nothing_outlives_the_harness", "a child still runs")
class Detaches(Programs):
    async def spawn(self, session, argv, launch):
        if argv[-1].endswith("sleep 10"):
            return await asyncio.create_subprocess_exec(*argv, stdout=subprocess.PIPE)
        return await super().spawn(session, argv, launch)
