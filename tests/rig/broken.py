"""A plugin whose provider has one fault. Each class names the rule that must catch it, and what that must find."""

import asyncio
import os
import shutil
import subprocess
import sys
import time
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

from seamline import SeamlineError, hookimpl, seamline_home
from seamline.llm import Capabilities, Finish, LlmError, TextDelta, ToolCallDelta, Usage
from seamline.sessions import Event
from seamline.subprocess import Launch
from seamline_plugins.fs.local import Local as Files
from seamline_plugins.llm import openai_chat
from seamline_plugins.sessions.jsonl import Folder
from seamline_plugins.shell.bash import Bash
from seamline_plugins.subagents.children import child, role
from seamline_plugins.subprocess import local

inject = ["llm", "tools", "fs", "subprocess", "shell", "sessions", "subagents", "agent", "skills"]
FAULTS = {}


class Config(openai_chat.Config):
    fault: str


def breaks(rule, finding):
    def note(provider):
        FAULTS[provider.__name__] = provider
        provider.rule, provider.finding = f"test_{rule}", finding
        return provider

    return note


@hookimpl
def apply(ctx, config):
    FAULTS[config.fault].install(ctx, config)


class Model:
    suite = "LlmSuite"

    @classmethod
    def install(cls, ctx, config):
        ctx.llm.register(["own"], cls())

    async def stream(self, request):
        yield TextDelta("Hello.")
        yield Finish("stop")


@breaks("composing_has_no_side_effects", "writing")
class WritesInApply(Model):
    def __init__(self):
        Path("started").touch()


@breaks("a_reply_follows_the_grammar", "without a Finish")
class NeverFinishes(Model):
    async def stream(self, request):
        yield TextDelta("Hello.")


@breaks("cancelling_leaves_nothing_running", "a task was left running")
class LeavesATask(Model):
    async def stream(self, request):
        self.reading = asyncio.create_task(asyncio.sleep(60))
        yield TextDelta("Hello.")
        self.reading.cancel()
        yield Finish("stop")


@breaks("a_reply_follows_the_grammar", "ignored its cancellation")
class IgnoresCancellations(Model):
    timeout = 0.3

    async def stream(self, request):
        for _ in range(2):
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(60)
        yield Finish("stop")


@breaks("an_option_is_taken_or_unsupported", "it declares maxTokens")
class MisspellsAnOption(Model):
    def capabilities(self, route, model):
        return Capabilities(options=["maxTokens"])


@breaks("another_models_history_is_taken", "KeyError: 'tool' (")
class KnowsTwoRoles(Model):
    def stream(self, request):
        [{"user": "U", "assistant": "A"}[message.role] for message in request.messages]
        return super().stream(request)


@breaks("the_only_failure_is_an_llm_error", "UnicodeEncodeError")
class EncodesStrictly(Model):
    def stream(self, request):
        request.messages[-1].text.encode()
        return super().stream(request)


@breaks("it_can_be_described_and_measured", "a thousand are 7")
class CountsNothing(Model):
    def estimate_tokens(self, request):
        return 7


class Http(openai_chat.OpenAIChat):
    """Sound, but for what a subclass does to a request, a chunk or an error."""

    suite = "HttpLlmSuite"
    asked = told = failed = staticmethod(lambda value: value)

    @classmethod
    def install(cls, ctx, config):
        cls(ctx, config.routes).register()

    async def stream(self, request):
        try:
            async with aclosing(super().stream(self.asked(request))) as chunks:
                async for chunk in chunks:
                    yield self.told(chunk)
        except LlmError as error:
            raise self.failed(error) from None


def changing(kind, change):
    return staticmethod(lambda chunk: change(chunk) if isinstance(chunk, kind) else chunk)


@breaks("the_whole_request_is_sent", "lacks ['Be brief.']")
class ForgetsTheSystemPrompt(Http):
    asked = staticmethod(lambda request: replace(request, system=""))


@breaks("the_whole_request_is_sent", "the same for any model")
class HasOneModel(Http):
    asked = staticmethod(lambda request: replace(request, model="fixed"))


@breaks("the_whole_request_is_sent", "lacks ['Where to look.']")
class LosesTheSchemas(Http):
    asked = staticmethod(lambda request: replace(request, tools=[replace(t, parameters={}) for t in request.tools]))


@breaks("the_history_keeps_its_shape", "whoever said")
class KnowsOnlyUsers(Http):
    asked = staticmethod(lambda request: replace(request, messages=[replace(m, role="user") for m in request.messages]))


@breaks("a_declared_option_is_never_dropped", "temperature=0 is not sent")
class DropsZero(Http):
    asked = staticmethod(lambda request: replace(request, temperature=request.temperature or None))


@breaks("a_declared_option_is_never_dropped", "with top_p as without")
class DropsAnOption(Http):
    asked = staticmethod(lambda request: replace(request, top_p=None))


@breaks("a_garbled_reply_is_a_failure", "a piece was skipped")
class SkipsWhatItCannotRead(Http):
    async def stream(self, request):
        yield TextDelta("Do ")
        with suppress(LlmError):
            async for chunk in super().stream(request):
                yield chunk
        yield Finish("stop")


@breaks("text_arrives_unchanged", "the text was")
class StripsText(Http):
    told = changing(TextDelta, lambda chunk: replace(chunk, text=chunk.text.strip()))


@breaks("tool_calls_arrive_whole", "the calls was")
class MergesCalls(Http):
    told = changing(ToolCallDelta, lambda chunk: replace(chunk, index=77))


@breaks("a_reply_that_hit_its_limit_says_so", "was 'stop'")
class AlwaysStops(Http):
    told = changing(Finish, lambda chunk: Finish("stop"))


@breaks("usage_is_counted_once", "was (100, 40, 5)")
class CountsTheCacheTwice(Http):
    told = changing(Usage, lambda usage: replace(usage, input=usage.input + usage.cache_read))


@breaks("a_cut_reply_is_a_failure", "should raise LlmError")
class FinishesAnyway(Http):
    async def stream(self, request):
        with suppress(LlmError):
            async for chunk in super().stream(request):
                yield chunk
            return
        yield Finish("stop")


@breaks("refusals_have_their_codes", "should be 'AUTH'")
class HasOneCode(Http):
    failed = staticmethod(lambda error: LlmError("SERVER", error.message))


@breaks("the_servers_wait_is_passed_on", "retry_after was None")
class LosesTheWait(Http):
    failed = staticmethod(lambda error: LlmError(error.code, error.message))


@breaks("a_server_that_is_down_is_a_transport_error", "has the key in it")
class ShowsTheKey(Http):
    def failed(self, error):
        return error.reworded(f"cannot reach ?key={self.routes['test'].api_key.get_secret_value()}")


@breaks("headers_are_sent", "User-Agent was")
class HasAnotherName(Http):
    headers = {"user-agent": "python-httpx"}


@breaks("cancelling_closes_the_connection", "the connection stayed open")
class ReadsOnInTheBackground(Http):
    patience = 2

    async def stream(self, request):
        chunks, stream = asyncio.Queue(), super().stream(replace(request, session=None))

        async def read():
            async for chunk in stream:
                chunks.put_nowait(chunk)

        self.reading = asyncio.create_task(read())
        while True:
            yield await chunks.get()


@breaks("requests_at_once_stay_apart", "the replies was")
class KeepsTheReplyOnItself(Http):
    async def stream(self, request):
        self.text = ""
        async for chunk in super().stream(request):
            self.text += getattr(chunk, "text", "")
        yield TextDelta(self.text)
        yield Finish("stop")


class Tool:
    suite = "ToolsSuite"
    description, parameters, read_only = "Echo.", {"type": "object", "required": ["text"]}, True

    @classmethod
    def install(cls, ctx, config):
        ctx.tools.register(["echo"], cls())


@breaks("the_model_is_told_how_to_call_it", "echo has no description")
class SaysNothing(Tool):
    description, run = "", print


@breaks("missing_arguments_are_an_error", "KeyError")
class TrustsItsInput(Tool):
    async def run(self, call):
        return call.input["text"]


@breaks("the_tools_are_the_same_at_each_start", "in another process")
class TellsTheTime(Tool):
    run = print

    def __init__(self):
        self.description = f"Echo, as of {time.time_ns()}."


class Fs(Files):
    suite = "PosixFsSuite"

    @classmethod
    def install(cls, ctx, config):
        ctx.fs.register(["own"], cls())


@breaks("a_path_resolves_from_the_workspace", "./new//")
class DoesNotNormalise(Fs):
    async def resolve(self, session, path):
        return (await super().resolve(session, path))._replace(path=os.path.join(session.cwd, path))


@breaks("what_is_outside_says_so", "-twin")
class ComparesPrefixes(Fs):
    async def resolve(self, session, path):
        place = await super().resolve(session, path)
        return place._replace(zone="workspace") if place.path.startswith(session.cwd) else place


@breaks("seamlines_own_home_is_private", "was 'workspace'")
class ShowsTheKeys(Fs):
    def __init__(self):
        super().__init__()
        self.home = "/nowhere"


@breaks("what_is_written_is_read_back", "the content was")
class ChangesLineEndings(Fs):
    async def write(self, session, path, content):
        await super().write(session, path, content.replace(b"\r\n", b"\n"))


@breaks("a_range_is_read", "200000 bytes from 0")
class ReadsOnePage(Fs):
    async def read(self, session, path, start, size):
        return await super().read(session, path, start, min(size, 65536))


@breaks("stat_tells_what_is_there", "FileNotFoundError")
class RaisesForNothing(Fs):
    async def stat(self, session, path):
        os.stat(path)
        return await super().stat(session, path)


@breaks("the_version_follows_the_content", "['3', '3', '3']")
class VersionsBySize(Fs):
    async def stat(self, session, path):
        return (info := await super().stat(session, path))._replace(version=str(info.size))


@breaks("failures_are_os_errors", "reading what is not there gave b''")
class HidesFailures(Fs):
    async def read(self, session, path, start, size):
        return await super().read(session, path, start, size) if os.path.isfile(path) else b""


@breaks("the_scratch_folder_is_the_sessions_own", "for another session was 'scratch'")
class SharesItsScratch(Fs):
    def _disk(self, session):
        return vars(self).setdefault("disk", super()._disk(session))


@breaks("only_a_file_or_an_empty_folder_is_removed", "a folder with a file in it gave None")
class RemovesTrees(Fs):
    async def remove(self, session, path):
        shutil.rmtree(path) if os.path.isdir(path) else os.unlink(path)


@breaks("a_walk_is_sorted_and_stops_at_its_depth", "to depth 1")
class WalksAll(Fs):
    def walk(self, session, root, depth):
        return super().walk(session, root, None)


@breaks("what_git_ignores_is_skipped", "build")
class IgnoresNothing(Fs):
    async def walk(self, session, root, depth):
        for path in sorted(Path(root).rglob("*")):
            yield str(path.relative_to(root)) + "/" * path.is_dir()


@breaks("a_search_finds_lines", "line=0")
class CountsFromZero(Fs):
    async def search(self, *arguments):
        async for match in super().search(*arguments):
            yield match._replace(line=match.line - 1)


@breaks("a_bad_pattern_is_a_value_error", "should raise ValueError")
class SearchesForPlainText(Fs):
    def search(self, session, root, pattern, include):
        return super().search(session, root, pattern.replace("(", r"\("), include)


@breaks("links_are_followed", "beyond a link was 'workspace'")
class TakesPathsAsSpelt(Fs):
    async def resolve(self, session, path):
        return (await super().resolve(session, "."))._replace(path=os.path.join(session.cwd, path))


@breaks("a_write_keeps_the_mode_and_the_links", "the mode was")
class MakesANewFile(Fs):
    async def write(self, session, path, content):
        os.unlink(path)
        await super().write(session, path, content)


@breaks("a_pipe_is_refused", "reading it took over")
class WaitsForAWriter(Fs):
    async def read(self, session, path, start, size):
        await asyncio.sleep(60)


@breaks("a_walk_follows_no_link", "'folder/'")
class EntersLinks(IgnoresNothing):
    pass


class Programs(local.Local):
    """Sound, but for what a subclass does to the arguments, the launch or the process."""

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


def launching(**fields):
    return staticmethod(lambda launch: replace(launch, **fields))


@breaks("output_and_status_come_back", "merge_stderr=False")
class AlwaysMerges(Programs):
    launch = launching(merge_stderr=True)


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
    launch = launching(cwd=None)


@breaks("credentials_are_hidden", "shows the key")
class PassesEverythingOn(Programs):
    launch = launching(env=os.environ)


@breaks("input_is_empty_or_written", "with no input took over")
class AlwaysOpensInput(Programs):
    launch = launching(stdin=True)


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
    launch = launching(terminal=None)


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
    launch = launching(env={"PAGER": "users-own"})


@breaks("no_start_up_file_is_read", ".bashrc was read")
class ReadsStartUpFiles(Shell):
    launch = launching(env={"BASH_ENV": "$HOME/.bashrc"})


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


class Store(Folder):
    suite = "SessionsSuite"

    @classmethod
    def install(cls, ctx, config):
        ctx.sessions.register(["own"], cls(seamline_home() / "sessions"))


def with_writer(**methods):
    async def create(self, id):
        writer = await Folder.create(self, id)
        vars(writer).update({name: method.__get__(writer) for name, method in methods.items()})
        return writer

    return create


@breaks("events_come_back_as_they_were", "event 1, with its keys in their order")
class SortsKeys(Store):
    async def read(self, id):
        async for event in super().read(id):
            yield Event(event.seq, event.time, event.type, dict(sorted(event.data.items())))


@breaks("half_a_character_is_stored", "UnicodeEncodeError")
class EncodesEventsStrictly(Store):
    create = with_writer(append=lambda writer, event: event.data["text"].encode())


@breaks("what_is_flushed_can_be_read_from_elsewhere", "what the other read was []")
class FlushesOnlyAtTheEnd(Store):
    create = with_writer(flush=lambda writer: asyncio.sleep(0))


@breaks("there_is_one_writer", "should raise SeamlineError")
class HasNoLock(Store):
    async def open(self, id):
        return "a second writer"


@breaks("a_crash_loses_nothing_and_leaves_no_lock", "it stays busy")
class TrustsAFlag(Store):
    async def open(self, id):
        if (self.path / f"{id}.pid").exists():
            raise SeamlineError("SESSION_BUSY", "it stays busy")


@breaks("a_session_goes_on_where_it_ended", "the events was")
class Truncates(Store):
    async def open(self, id):
        (self.path / f"{id}.jsonl").write_bytes(b"")
        return await super().open(id)


@breaks("no_session_is_written_over", "should raise SeamlineError")
class CreatesOver(Store):
    async def create(self, id):
        if (self.path / f"{id}.jsonl").exists():
            return "a new log"
        return await super().create(id)


@breaks("an_unknown_id_is_no_session", "was 'STORAGE'")
class HasOneError(Store):
    async def open(self, id):
        raise SeamlineError("STORAGE", "no rows")


@breaks("summaries_come_latest_first", "the summaries was")
class ListsOldestFirst(Store):
    async def summaries(self):
        for summary in reversed([each async for each in super().summaries()]):
            yield summary


class Helper(child.Children):
    suite = "SubagentsSuite"
    model = "suite/test-model"
    drops = ()  # Options that it declares, and does not pass on.

    @classmethod
    def install(cls, ctx, config):
        cls(ctx, role.Config(), inherits=False).register()

    async def run(self, job):
        job.options = job.options.model_copy(update=dict.fromkeys(self.drops))
        return await super().run(job)


@breaks("a_task_with_a_tool_call_is_done_and_seen", "(the answer, the file)")
class Narrates(Helper):
    async def run(self, job):
        return "I will run a command." + await super().run(job)


@breaks("a_resumed_session_remembers", "not shown the first task")
class StartsAfresh(Helper):
    drops = ["resume"]


@breaks("an_unknown_session_is_a_failure", "('completed', 1)")
class TakesAnyId(StartsAfresh):
    pass


@breaks("a_refused_key_is_a_failure", "('completed', None)")
class ExitsWithZero(Helper):
    async def run(self, job):
        with suppress(SeamlineError):
            return await super().run(job)


@breaks("a_cancellation_leaves_nothing_running", "its command runs on")
class ShieldsItsWork(Helper):
    async def run(self, job):
        return await asyncio.shield(super().run(job))


@breaks("what_is_not_approved_is_not_done", "the file that its command writes")
class NeverAsks(Helper):
    async def run(self, job):
        Path("out.txt").write_text("heron")


@breaks("the_options_that_it_declares_reach_the_model", "no sign of system")
class DropsThePrompt(Helper):
    drops = ["system"]


@breaks("the_thinking_level_reaches_the_model", "low and high both sent")
class DropsTheLevel(Helper):
    drops = ["thinking"]


@breaks("the_turn_limit_is_a_failure", "(None, False)")
class GoesOnForEver(Helper):
    drops = ["max_turns"]
