"""What every agent CLI gets from `seamline.agent_cli`, tested with an agent that is a shell script."""

import asyncio
import json
import os
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rig.agent import dump_config, patch, problems
from rig.box import is_alive
from rig.skills import add_skill
from rig.subagents import seam
from seamline.agent_cli import Program
from seamline.machine import Programs
from seamline.subagents import McpServer, Options

ACME = """
from seamline import hookimpl
from seamline.agent_cli import INJECT, CliConfig, JsonLinesCli
from seamline.llm import TextDelta

inject, Config = INJECT, CliConfig

class Acme(JsonLinesCli):
    title, program, install = "Acme", "acme", "Install it: pipx install acme."
    credentials = ["ACME_API_KEY"]
    flags = {"model": "--model", "resume": "--session", "thinking": "--think"}
    levels = {"low": "little", "high": "much"}
    skills_folder = ".acme/skills"
    reserved = "--yolo"

    async def arguments(self):
        return ["--json"]

    async def read(self, message, program):
        if "text" in message:
            self.job.emit(TextDelta(message["text"]))
        elif message["ok"]:
            self.succeed()
        else:
            self.fail(message["why"])

@hookimpl
def apply(ctx, config):
    Acme.register(ctx, config)
"""
OK = """echo '{"ok": true}'"""


@pytest.fixture
def acme(box):
    """`acme(script)` gives the flags of a profile in which the agent runs that script."""

    def flags(script, source=ACME, **more):
        (box.root / "acme.py").write_text(source)
        (box.root / "acme.sh").write_text(script)
        config = {"command": ["sh", str(box.root / "acme.sh")]}
        row = {"id": "acme", "name": str(box.root / "acme.py"), "config": config}
        return {
            "patch": ["skills", *more.pop("patch", ()), patch(json.dumps({"plugins": [row]}), "../acme.yaml")],
            **more,
        }

    return flags


async def outcome_of(flags, task="go", **options):
    async with seam(**flags) as (subagents, session, _):
        return await subagents.run(session, "acme", task, Options(**options), is_approved=True)


def tree():
    return sorted(str(path) for path in Path().rglob("*"))


async def test_the_task_is_sent_on_stdin_and_no_value_can_pass_for_a_flag(acme):
    task = "--help $(touch x) ü\n" * 100_000
    flags = acme(f"""yes '{{"text": ""}}' | head -c 70000; echo; printf '%s\\n' "$@" > argv; cat > task; {OK}""")
    outcome = await outcome_of(flags, task, model="--yolo", thinking="high", extra_args=["--fast", "a b"])
    assert outcome.status == "completed" and Path("task").read_text() == task
    assert Path("argv").read_text().splitlines() == ["--json", "--model=--yolo", "--think=much", "--fast", "a b"]


@pytest.mark.parametrize(("argument", "advice"), [("--yolo", "bypass_permissions"), ("--session=7", "option resume")])
async def test_an_argument_that_would_change_the_session_or_the_checks_is_refused(acme, argument, advice):
    outcome = await outcome_of(acme(f"touch ran; {OK}"), extra_args=[argument])
    assert outcome.error.code == "USAGE" and advice in outcome.error.message and not Path("ran").exists()


async def test_it_gets_the_credentials_that_it_names_and_no_others(acme, monkeypatch):
    for name in ("ACME_API_KEY", "OPENAI_API_KEY"):
        monkeypatch.setenv(name, f"{name.lower()}-0123456789")
    script = f"env > env; {OK}"
    await outcome_of(acme(script))
    seen = Path("env").read_text()
    assert "acme_api_key-0" in seen and "openai_api_key-0" not in seen and "SEAMLINE_SUBAGENT_DEPTH=1" in seen
    await outcome_of(acme(script, set={"acme.credentials": []}))
    assert "acme_api_key-0" not in Path("env").read_text()


@pytest.mark.parametrize(
    ("script", "code", "said"),
    [
        ("""echo '{"ok": false, "why": "no luck"}'""", "SUBAGENT", "acme failed: no luck"),
        (
            """echo '{"text": "Half"}'; echo 'Out of memory' >&2""",
            "SUBAGENT",
            "exited before it was done. It last said: Out",
        ),
        (f"{OK}; exit 3", "SUBAGENT", "exited with status 3"),
        ("kill -9 $$", "SUBAGENT", "ended by signal 9"),
        (
            'echo "HTTP 401: $ACME_API_KEY is wrong"; exit 1',
            "AUTH",
            "$ACME_API_KEY is wrong\n  Log in with acme itself",
        ),
        ("""echo '{"kind": "new"}'""", "PROTOCOL", "said something unexpected"),
        pytest.param("head -c 70000000 /dev/zero", "PROTOCOL", "over 64 MiB", marks=pytest.mark.long),
    ],
)
async def test_only_its_own_word_and_a_clean_exit_are_success(acme, monkeypatch, script, code, said):
    monkeypatch.setenv("ACME_API_KEY", "key-0123456789")
    outcome = await outcome_of(acme(script))
    assert (outcome.status, outcome.error.code) == ("failed", code) and said in outcome.error.message


@pytest.mark.parametrize("options", [{"timeout": 1}, {"idle_timeout": 0.5}, {}])
@pytest.mark.long
async def test_no_process_is_left_behind_even_one_that_detached(acme, options):
    detach = "setsid sh -c 'trap \"\" TERM; echo $$ > pid; sleep 60' & until [ -s pid ]; do sleep 0.01; done"
    async with seam(**acme(f"{detach}; {'sleep 60' if options else OK}")) as (subagents, session, _):
        outcome = await subagents.run(session, "acme", "go", Options(**options), is_approved=True)
        assert outcome.status == ("timeout" if options else "completed") and not is_alive(int(Path("pid").read_text()))


async def test_one_that_is_not_installed_says_how_to_get_it(acme):
    outcome = await outcome_of(acme(OK, set={"acme.command": None}))
    assert outcome.error.code == "UNAVAILABLE" and "pipx install acme. If it is elsewhere" in outcome.error.message


async def test_one_without_checks_is_warned_of_and_a_server_without_a_program_is_left_out(acme, box, caplog):
    flags = acme(OK)
    (box.root / "acme.py").write_text(ACME.replace('reserved = "--yolo"', 'checks, honours = False, ["mcp_servers"]'))
    servers = {"there": McpServer(command="true"), "absent": McpServer(command="no-such-program")}
    outcome = await outcome_of(flags, mcp_servers=servers)
    assert outcome.ignored == {"mcp_servers": 'there is no program "no-such-program" for the server "absent"'}
    assert "acme may run commands without asking" in caplog.text and '"there"' not in caplog.text


async def test_skills_are_put_where_it_reads_them_and_taken_away(acme, box):
    folder = box.home / ".seamline/skills/ship"
    add_skill(folder, body="Tag it.")
    (folder / "scripts").mkdir()
    (folder / "scripts/tag").write_text("#!/bin/sh\necho tagged\n")
    flags = acme(
        f"cat .acme/skills/ship/SKILL.md > ../seen; .acme/skills/ship/scripts/tag >> ../seen; {OK}",
        patch=["checkpoints"],
    )
    assert (await outcome_of(flags, skills=["ship"])).ignored == {}
    assert Path("../seen").read_text().split()[-3:] == ["Tag", "it.", "tagged"] and tree() == []
    assert (await outcome_of(acme("sleep 60"), skills=["ship"], timeout=0.3)).status == "timeout" and tree() == []
    assert (await outcome_of(acme(OK), skills=["ship", "shop"])).error.code == "NO_SKILL" and tree() == []


async def test_no_file_of_the_users_is_overwritten_or_removed(acme, box):
    for name in ("ship", "test"):
        add_skill(box.home / ".seamline/skills" / name)
    box.write(".acme/skills/ship/SKILL.md", "Mine.")
    outcome = await outcome_of(acme(f"echo better >> .acme/skills/test/SKILL.md; {OK}"), skills=["ship", "test"])
    assert outcome.ignored == {"skills": ".acme/skills/ship is there already, with something else in it"}
    assert Path(".acme/skills/ship/SKILL.md").read_text() == "Mine."
    assert Path(".acme/skills/test/SKILL.md").read_text().endswith("better\n")


NO_FOLDER = ACME.replace('skills_folder = ".acme/skills"', "")


async def test_with_no_skills_folder_the_task_names_the_skills_that_were_put_in_place(acme, box):
    for name in ("ship", "test", "unasked"):
        add_skill(box.home / ".seamline/skills" / name, f"How to {name}", body="Tag it.")
    mine = box.write(".agent_context/skills/test/SKILL.md", "Mine.")
    before, folder = tree(), mine.parents[1].resolve()
    flags = acme(f"cat - .agent_context/skills/ship/SKILL.md > ../seen; {OK}", NO_FOLDER)
    outcome = await outcome_of(flags, "Release.", skills=["ship", "test"])
    seen = Path("../seen").read_text()
    assert seen.startswith("Release.\n\n") and f"- {folder}/ship/SKILL.md: How to ship" in seen and "Tag it." in seen
    assert "How to test" not in seen and "unasked" not in seen and "is there already" in outcome.ignored["skills"]
    assert tree() == before and mine.read_text() == "Mine."


@pytest.mark.parametrize(
    ("source", "skills"),
    [
        (NO_FOLDER, []),
        (ACME, ["ship"]),
        (ACME.replace('skills_folder = ".acme/skills"', 'honours = ["skills"]'), ["ship"]),
    ],
    ids=["no skills", "its own folder", "its own way"],
)
async def test_otherwise_the_task_is_unchanged(acme, box, source, skills):
    add_skill(box.home / ".seamline/skills/ship")
    outcome = await outcome_of(acme(f"cat > ../seen; test ! -e .agent_context && {OK}", source), skills=skills)
    assert (outcome.status, Path("../seen").read_text()) == ("completed", "go")


@pytest.mark.parametrize(("source", "link"), [(ACME, ".acme"), (NO_FOLDER, ".agent_context")], ids=["own", "fallback"])
async def test_a_link_out_of_the_workspace_is_not_written_through(acme, box, source, link):
    add_skill(box.home / ".seamline/skills/ship")
    os.symlink(box.home, link)
    outcome = await outcome_of(acme(OK, source), skills=["ship"])
    assert outcome.error.code == "DENIED" and not (box.home / "skills").exists()


async def test_tasks_side_by_side_share_a_skill_until_the_last_has_ended(acme, box):
    add_skill(box.home / ".seamline/skills/ship")
    wait = "[ $(cat) = slow ] && touch ../began && until [ -e ../go ]; do sleep 0.01; done"
    async with seam(**acme(f"{wait}; test -f .acme/skills/ship/SKILL.md && {OK}")) as (subagents, session, _):

        def run(task):
            return subagents.run(session, "acme", task, Options(skills=["ship"]), is_approved=True)

        slow = asyncio.create_task(run("slow"))
        while not (slow.done() or Path("../began").exists()):
            await asyncio.sleep(0.01)
        assert (await run("quick")).status == "completed"
        Path("../go").touch()
        assert (await slow).status == "completed" and tree() == []


@pytest.mark.needs("bwrap")
@pytest.mark.long
async def test_it_moves_into_the_sandbox_or_fails_with_the_remedy(acme, box):
    script = f"touch inside; touch {box.home}/outside; {OK}"
    offline = await outcome_of(acme(script, patch=["sandbox"]))
    assert offline.error.code == "UNAVAILABLE" and "--set sandbox.network=true" in offline.error.message
    (box.home / "acme").write_text(f"#!/bin/sh\n{script}")
    (box.home / "acme").chmod(0o755)
    online = {"sandbox.network": True, "acme.command": "~/acme"}
    assert "sandbox.read" in (await outcome_of(acme(script, patch=["sandbox"], set=online))).error.message
    opened = await outcome_of(acme(script, patch=["sandbox"], set=online | {"sandbox.read": ["~/acme"]}))
    assert opened.status == "completed" and tree() == ["inside"] and not (box.home / "outside").exists()


async def test_a_key_that_it_prints_reaches_neither_the_log_nor_the_answer(acme, box, monkeypatch):
    monkeypatch.setenv("ACME_API_KEY", "key-0123456789")
    outcome = await outcome_of(acme(f"""echo '{{"text": "It is '$ACME_API_KEY'"}}'; {OK}"""))
    assert outcome.answer == "It is $ACME_API_KEY" and "0123456789" not in box.logs()[0].read_text()
    assert "marzipan" not in dump_config(**acme(OK, set={"acme.extra_args": ["--api-key=marzipan"]}))


async def test_only_new_and_empty_folders_are_swept(acme, box):
    flags = acme(f"mkdir empty full; touch full/file file; ln -s full link; {OK}")
    sweeping = ACME.replace('return ["--json"]', 'await self.sweep("empty", "full", "file", "link", "old"); return []')
    (box.root / "acme.py").write_text(sweeping)
    Path("old").mkdir()
    await outcome_of(flags)
    assert sorted(os.listdir()) == ["file", "full", "link", "old"]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [('"model":', '"modle":', 'Did you mean "model"?'), ("title, program,", "titel, program,", "attributes title")],
)
def test_a_mistake_in_a_provider_is_a_problem_of_its_row(acme, box, old, new, said):
    flags = acme(OK)
    (box.root / "acme.py").write_text(ACME.replace(old, new))
    assert said in problems(**flags)


@pytest.mark.long
def test_settings_that_cannot_work_are_warned_of_before_any_task(box):
    settings = "codex.command=codx", "kimi.extra_args=[--yolo]", "gemini.thinking=high"
    said = box.run("doctor", "--patch", "subagents", "--patch", "mock", *(f"--set={it}" for it in settings)).stdout
    assert all(words in said for words in ('no program "codx"', "cannot be given --yolo", "cannot honour thinking"))


def test_a_fourteenth_needs_only_its_entry_point(box):
    box.install("acme", {"agent-cli-acme": ACME})
    (site := box.work / "site/acme_agent-cli-acme.py").rename(site.with_name("acme_cli.py"))
    box.write("site/acme-1.0.dist-info/entry_points.txt", "[seamline.plugins]\nagent-cli-acme = acme_cli\n")
    box.write("bin/acme", f"""#!/bin/sh\necho '{{"text": "Hello."}}'; {OK}""").chmod(0o755)
    box.env["PATH"] += f":{box.work}/bin"
    assert box.run("delegate", "acme", "go").stdout == "Hello.\n"


_MESSAGES = st.dictionaries(
    st.text(min_size=1, max_size=5), st.text(max_size=20) | st.integers(), min_size=1, max_size=3
)
_NOISE = st.sampled_from(["", "\n", "Welcome!\n", "[1, 2]\n", "{broken\n", "no line break ", "\r\n"])


@settings(max_examples=60)
@given(st.lists(st.tuples(_NOISE, _MESSAGES, st.sampled_from(["\n", "\r\n"])), max_size=6), st.integers(1, 40))
def test_messages_come_through_whatever_is_between_them_and_wherever_reads_cut_them(lines, size):
    class Stream:
        def __init__(self, content):
            self.content = content

        async def read(self, _):
            data, self.content = self.content[:size], self.content[size:]
            return data

    async def received():
        written = "".join(noise + json.dumps(message, ensure_ascii=False) + end for noise, message, end in lines)
        process = type("Process", (), {"stdout": Stream(written.rstrip().encode()), "stderr": Stream(b"")})
        program = Program("acme", process, lambda: None, str)
        return [await program.receive() for _ in range(len(lines) + 1)]

    assert asyncio.run(received()) == [*(message for _, message, _ in lines), None]


async def test_the_agents_are_looked_for_together(box, monkeypatch):
    box.write("bin/codex", "#!/bin/sh\n").chmod(0o700)
    box.write("bin/gemini", "not executable")
    monkeypatch.setenv("PATH", f"{box.work}/bin:/bin")
    with mock.patch.object(Programs, "spawn", autospec=True, side_effect=Programs.spawn) as spawn:
        async with seam(patch=patch("plugins: [name: agent-cli-*]")) as (subagents, session, _):
            obstacles = await subagents.obstacles(session, subagents.routes)
    assert not obstacles["codex"] and "no program" in obstacles["gemini"] and len(obstacles) == 13
    assert spawn.call_count <= 2  # An agent with a usual path is looked for there first.
