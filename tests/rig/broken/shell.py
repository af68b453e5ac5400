"""Broken providers of `shell`."""

import asyncio
import subprocess

from rig.broken.registry import breaks
from rig.broken.subprocess import Unkillable, change_launch
from seamline.subprocess import Launch
from seamline_plugins.shell.bash import Bash


class Shell(Bash):
    suite = "ShellSuite"
    command = launch = staticmethod(lambda value: value)

    @classmethod
    def install(cls, ctx, config):
        ctx.shell.register(["own"], cls(ctx.subprocess))

    async def spawn(self, session, command, launch):
        return await super().spawn(session, self.command(command), self.launch(launch))


@breaks("output_and_status_come_back", "('out\\nerr', 0)")
class LosesTheStatus(Shell):
    command = staticmethod(lambda command: f"({command}); true")


@breaks("the_command_is_run_as_written", "(output, status) was")
class JoinsLines(Shell):
    command = staticmethod(lambda command: " ".join(command.split()))


@breaks("the_launch_is_honoured", "('workspace', ''")
class MakesItsOwnLaunch(Shell):
    launch = staticmethod(lambda launch: Launch())


@breaks("nothing_waits_for_a_person", "users-own")
class KeepsThePager(Shell):
    launch = change_launch(env={"PAGER": "users-own"})


@breaks("no_start_up_file_is_read", ".bashrc was read")
class ReadsStartUpFiles(Shell):
    launch = change_launch(env={"BASH_ENV": "$HOME/.bashrc"})


@breaks("a_timeout_or_a_cancellation_ends_the_command", "after the cancellation")
class WrapsTheProcess(Shell):
    async def spawn(self, session, command, launch):
        return Unkillable(await super().spawn(session, command, launch))


@breaks("it_runs_through_the_subprocess_seam", "subprocess was not asked")
class RunsHere(Shell):
    async def spawn(self, session, command, launch):
        process = await asyncio.create_subprocess_shell(command, stdout=subprocess.PIPE)
        await process.wait()
        return process


@breaks("it_is_confined_only_if_its_world_is", "confined was True")
class ClaimsASandbox(Shell):
    confined = True
