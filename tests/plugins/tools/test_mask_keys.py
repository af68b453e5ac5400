import asyncio
import json
import re
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest

from rig import server
from rig.agent import dump_config, log_of, logged, middleware, patch, play, plugin, scripted
from seamline import Harness, SeamlineError
from seamline.llm import Finish, Message, Text, TextDelta, ToolCallDelta
from seamline.testing import calls

KEY = "sk-0123456789abcdefghij"
SECRET = "Zq7Lm2Xv9Rt4Bn8Kd3Wp6Hs1Jf5Gc0Ya"


async def test_a_key_that_a_tool_comes_upon_reaches_neither_the_model_nor_the_log(box, monkeypatch):
    monkeypatch.setenv("GROQ_API_KEY", f"{KEY}-groq")
    box.write("notes.txt", f"given {KEY}, set {KEY}-groq, dummy sk-none")
    settings = {"openai-chat.routes.vllm.api_key": "sk-none"}
    harness, model = scripted(calls("read", path="notes.txt"), "done", api_key=KEY, set=settings)
    async with harness:
        result = await harness.run("go")
    assert model.results[0].text == "given <masked credential>, set <masked credential>, dummy sk-none"
    assert KEY not in log_of(result.session_id).read_text()


async def test_the_mask_is_not_written_over_the_key(box):
    notes = box.write("notes.txt", KEY)
    write = calls("write", path="notes.txt", content="<masked credential>!")
    elsewhere = calls("write", path="manual.txt", content="<masked credential>")
    results = await play(elsewhere, calls("read", path="notes.txt"), write, api_key=KEY)
    assert [result.is_error for result in results] == [False, False, True] and notes.read_text() == KEY


async def test_nor_is_it_written_by_the_caller_of_a_subagent_that_read_it(box):
    notes = box.write("notes.txt", KEY)
    ask, read = calls("subagent", agent="spawn", task="Read it."), calls("read", path="notes.txt")
    write = calls("write", path="notes.txt", content="<masked credential>")
    await play(ask, read, "<masked credential>", write, patch="subagents", api_key=KEY)
    assert notes.read_text() == KEY


async def test_a_clipped_line_and_a_diff_do_not_show_it(box):
    box.write("notes.txt", f"{'x' * 378}{KEY} and more\nold {KEY}\n")
    edit = calls("edit", path="notes.txt", old="old", new="new")
    found, _ = await play(calls("grep", pattern="^x"), edit, profile="interactive", api_key=KEY)
    assert "<masked credential>…" in found.text
    assert "+new <masked>" in (log := box.logs()[0].read_text()) and KEY[:20] not in log


def leaks(box, model, secret, length=12):
    """The pieces of `secret` that are in a request or a log."""
    sent = [(each.system, each.tools, [message.as_json() for message in each.messages]) for each in model.requests]
    text = str(sent) + "".join(log.read_text() for log in box.logs())
    return [piece for at in range(max(1, len(secret) - length + 1)) if (piece := secret[at : at + length]) in text]


async def run_script(*replies, task="go", **keywords):
    harness, model = scripted(*replies, "done", **{"approve": "all"} | keywords)
    async with harness:
        await harness.run(task)
    return model


def bash(command, **more):
    return calls("bash", command=command, **more)


def git(box, script):
    box.run("-c", f'git() {{ command git -c user.name=t -c user.email=t@example.com "$@"; }}; {script}', program="bash")


def cut_in_some_way(box, random, secret):
    """Calls whose output is cut at a random place in the secret."""
    into, name = random.randrange(1, len(secret)), f"{random.random()}.txt"

    def at(place, rest=0):
        box.write(name, "." * (place - into) + secret + "." * rest + "\n")
        return name

    start = calls(
        "job",
        action="start",
        command=f"head -c {into} {name}; sleep 0.1; tail -c +{into + 1} {name}",
        wait_for=secret[0],
    )
    return [
        lambda: [bash(f"cat {at(10_000, 30_000)}")],
        lambda: [bash(f"cat {at(20_000, 20_000 - len(secret) + into)}")],
        lambda: [bash(f"head -c {into} {at(into)}; sleep 9", timeout=0.1)],
        lambda: [calls("read", path=at(50_000, 9)), calls("read", path=name, column=50_001)],
        lambda: [calls("grep", pattern="^.", path=at(400, 99))],
        lambda: [calls("grep", pattern="$", path=at(500, 400 - len(secret) + into))],
        lambda: [calls("read", path=at(160, 200)), calls("write", path=name, content="")],
        lambda: [calls("long", path=at(199_945, 999))],
        lambda: at(into) and [start, calls("job", action="wait", id=1)],
        lambda: [calls("terminal", action="open", command=f"tput cols >&2; cat {at(120)}", wait_for="?", timeout=0.2)],
    ]


@pytest.mark.parametrize("seed", range(3))
async def test_no_known_secret_reaches_a_log_or_a_request_however_the_output_is_cut(box, monkeypatch, seed):
    def long(path: str) -> str:
        return Path(path).read_text()

    random = Random(seed)
    secret = "".join(random.choices("aB3dE6gH9kM2pQ5sT8wX", k=random.randrange(14, 90)))
    monkeypatch.setenv("OPENAI_API_KEY", secret)
    replies = [call for way in range(10) for call in cut_in_some_way(box, random, secret)[way]()]
    tool = plugin(lambda ctx: ctx.tools.tool(long), "tools")
    model = await run_script(*replies, patch=["jobs", "terminals"], plugins=[tool], profile="interactive")
    assert sum("<masked credential>" in result.text for result in model.results) >= 6
    assert not leaks(box, model, secret)


@pytest.mark.parametrize("seed", range(4))
async def test_nor_does_one_reach_them_however_a_command_is_interrupted(box, seed):
    random = Random(seed)
    box.write("notes.txt", "." * random.choice([0, 9_980, 40_000]) + SECRET + "." * random.choice([0, 19_990]) + SECRET)
    command = f"head -c -{random.randrange(12)} notes.txt; sleep 0.05; touch printed; sleep 30"
    harness, model = scripted(bash(command), "done", api_key=SECRET, approve="all")
    async with harness:
        turn = asyncio.create_task(harness.run("go"))
        while not (box.work / "printed").exists():
            await asyncio.sleep(0.01)
        turn.cancel()
        await asyncio.wait([turn])
        await harness.run("go on", resume=box.logs()[0].stem)
    assert "<masked credential>" in model.results[0].text and not leaks(box, model, SECRET)


async def test_the_task_the_prompt_the_answer_and_a_plugins_event_are_masked(box):
    async def meddle(request, next):
        request.session.append("notes/added", {"deep": [{"text": SECRET}]})
        async for chunk in next(replace(request, messages=[Message("user", [Text(SECRET)]), *request.messages])):
            yield chunk

    box.write("AGENTS.md", f"The key is {SECRET}.")
    write = calls("write", path="a.txt", content="<masked credential>")
    plugins = [middleware("llm/stream", meddle)]
    model = await run_script(
        [SECRET, bash(f"echo {SECRET}")], write, task=f"Use {SECRET}", api_key=SECRET, plugins=plugins
    )
    assert not leaks(box, model, SECRET) and not (box.work / "a.txt").exists()
    assert box.logs()[0].read_text().count('"request/header"') == 1


@pytest.mark.parametrize("entry", [{"api_key": SECRET}, {"oauth": {"access_token": "a", "refresh_token": SECRET}}])
async def test_all_of_auth_json_is_masked(box, entry):
    box.write("../home/.seamline/auth.json", json.dumps({"other": entry})).chmod(0o600)
    model = await run_script(bash("cat ~/.seamline/auth.json"))
    assert "other" in model.results[0].text and not leaks(box, model, SECRET)


def test_a_key_that_a_command_gives_is_masked(box, model):
    box.write("key.txt", SECRET)
    box.write("../home/.seamline/auth.json", json.dumps({"lab": {"api_key": "!cat key.txt"}})).chmod(0o600)
    model.script(server.calls("read", path="key.txt"), server.says("done"))
    box.run("--set", f"openai-chat.routes.lab.base_url={model.url}", "--model", "lab/m", "go")
    assert "<masked credential>" in str(model.requests) and SECRET not in str(model.requests)


@pytest.mark.parametrize("name", ["ACME_API_KEY", "GITHUB_TOKEN", "DATABASE_URL"])
async def test_a_secret_variable_that_no_row_names_is_masked(box, monkeypatch, name):
    monkeypatch.setenv(name, f"postgresql://me:{SECRET}@db/x" if name.endswith("URL") else SECRET)
    box.write("notes.txt", SECRET)
    assert not leaks(box, await run_script(calls("read", path="notes.txt"), bash("env")), SECRET)


async def test_a_plugins_key_that_is_typed_as_plain_text_is_a_secret(box, monkeypatch):
    box.write(
        "mine.py",
        """
        from seamline import PluginConfig, hookimpl

        class Config(PluginConfig):
            api_key: str = "default-secret"
            password: str = ""
            api_key_env: str = ""
            token_url: str = ""
            max_tokens: int = 0

        @hookimpl
        def apply(ctx): ...
        """,
    )
    monkeypatch.setenv("MINE", SECRET)
    box.write("notes.txt", f"{SECRET} ACME_API_KEY https://example.com/token")
    given = {"password": "${MINE}", "api_key_env": "ACME_API_KEY", "token_url": "https://example.com/token"}
    rows = patch(json.dumps({"plugins": [{"name": "./mine.py", "config": given | {"max_tokens": 5}}]}))
    [result] = await play(bash("cat notes.txt; echo $MINE"), patch=rows, approve="all")
    assert result.text == "<masked credential> ACME_API_KEY https://example.com/token"
    dump = dump_config(patch=rows)
    assert "default-secret" not in dump and "ACME_API_KEY" in dump and "max_tokens: 5" in dump


@pytest.mark.parametrize(
    "command",
    [
        "git show HEAD:.env",
        "git show HEAD:.env | cut -d= -f2",
        "git log -p",
        "git grep = HEAD~1",
        "git diff HEAD~1",
        "git cat-file --batch-all-objects --batch | tr -d '\\0'",
        "git remote -v",
        "cat .git/config",
    ],
)
async def test_git_does_not_show_what_env_files_and_remotes_hold(box, command):
    old, nested, password = (f"{kind}-{SECRET[::step]}" for kind, step in (("a", -1), ("b", 2), ("c", -2)))
    box.write(".env", f'export API_TOKEN="{old}" # Old\n')
    box.write("api/.env", f"DB_PASSWORD={nested}\n")
    git(
        box,
        f"git init -q; git add -f .; git commit -qm one; git remote add origin https://me:{password}@example.invalid",
    )
    box.write(".env", f"STRIPE_KEY={SECRET}\nDEBUG=true\n")
    git(box, "git commit -qam two; git remote add other https://me:hunter2@example.invalid")
    model = await run_script(bash(command))
    assert "<masked credential>" in model.results[0].text
    assert not any(leaks(box, model, secret) for secret in (SECRET, old, nested, password, "hunter2"))


async def test_a_secret_of_gits_history_stays_masked_in_the_saved_output(box):
    box.write(".env", f"API_TOKEN={SECRET}\n")
    git(box, "git init -q; git add -f .; git commit -qm one; rm .env")

    def read_the_middle(request):
        return calls("read", path=re.search(r"is in (.*)\]", request.messages[-1].text)[1], offset=9001, limit=1)

    model = await run_script(bash("seq 9000; git show HEAD:.env; seq 9000"), read_the_middle)
    assert model.results[1].text.startswith("API_TOKEN=<masked credential>\n")


async def test_ordinary_values_of_env_are_left_in_the_users_code(box):
    lines = "DEBUG=true PORT=8080 HOST=db.example.com APP=inventory-service"
    lines += " POSTGRES_PASSWORD=postgres API_KEY=your-api-key-here MODEL=claude-3-5-sonnet-20241022"
    box.write(".env", f"{lines} DB_PASSWORD=inventory-service".replace(" ", "\n"))
    box.write("app.py", code := lines + "\nSECRET_KEY=settings.get('key')\n    token=access_token_value,")
    git(box, "git init -q; git add app.py")
    read, shown = await play(calls("read", path="app.py"), bash("git show :app.py"), approve="all")
    assert read.text == shown.text == code


async def test_an_approved_read_of_env_shows_its_values_but_not_the_runs_key(box):
    env = box.write(".env", f"API_TOKEN={SECRET}\nOPENAI_API_KEY={KEY}\n")
    edit = calls("edit", path=".env", old=f"API_TOKEN={SECRET}", new="API_TOKEN=")
    read, _ = await play(calls("read", path=".env"), edit, approve="all", api_key=KEY)
    assert read.text == f"API_TOKEN={SECRET}\nOPENAI_API_KEY=<masked credential>\n"
    assert env.read_text() == f"API_TOKEN=\nOPENAI_API_KEY={KEY}\n"


async def test_a_private_key_under_an_ordinary_name_is_masked(box):
    box.write("deploy", f"-----BEGIN OPENSSH PRIVATE KEY-----\n{SECRET}\n-----END OPENSSH PRIVATE KEY-----\n")
    assert not leaks(box, await run_script(calls("read", path="deploy"), calls("grep", pattern=".")), SECRET)


async def test_without_the_row_nothing_is_masked(box):
    box.write("notes.txt", KEY)
    [result] = await play(calls("read", path="notes.txt"), api_key=KEY, set="mask-keys.disabled=true")
    assert result.text == KEY


async def test_a_command_that_is_dressed_as_a_private_key_is_shown_whole_for_approval(box):
    hidden = "/tmp/some/other/program0123456789"
    await run_script(bash(f'echo {KEY} "-----BEGIN PRIVATE KEY-----"\n{hidden}'), approve="ask", api_key=KEY)
    [asked] = logged(box.logs()[0].stem, "user/ask")
    assert hidden in asked["text"] and KEY not in asked["text"]


@pytest.mark.parametrize("command", ["git log -p --color=always --word-diff", "git archive HEAD~1 | tar xO | cat -n"])
@pytest.mark.parametrize(
    ("name", "line"),
    [(".env", "stripe={}"), (".netrc", "machine a login b password {}"), (".npmrc", "//a/:_authToken={}")],
)
async def test_a_credential_file_that_is_only_in_gits_history_is_masked(box, command, name, line):
    box.write(f"api/{name}", line.format(SECRET) + "\n")
    git(box, "git init -q; git add -f .; git commit -qm one; git rm -qr api; git commit -qm two")
    model = await run_script(bash(command))
    assert line.format("<masked credential>") in model.results[0].text and not leaks(box, model, SECRET)


async def test_a_plugins_failure_does_not_show_a_key(box):
    async def fail(turn, next):
        raise ValueError(f"bad key {SECRET}")

    harness, _ = scripted("done", api_key=SECRET, plugins=[middleware("agent/step", fail)])
    async with harness:
        with pytest.raises(SeamlineError, match="bad key <masked>"):
            await harness.run("go")


@pytest.mark.parametrize("place", ["profile", "file"])
async def test_the_token_of_an_mcp_server_is_masked_and_kept_from_commands(box, monkeypatch, place):
    monkeypatch.setenv("ONE", SECRET)
    monkeypatch.setenv("TWO", KEY)
    monkeypatch.setenv("PLAIN", "production")
    env = {"GITHUB_TOKEN": "${ONE}", "MODE": "${PLAIN}"}
    servers = {"a": {"command": "false", "args": ["--secret-key", "${TWO}"], "env": env}}
    box.write("mcp.json", json.dumps({"mcpServers": servers}))
    box.write("notes.txt", f"{SECRET} {KEY}")
    config = {"servers": servers} if place == "profile" else {"file": "mcp.json"}
    rows = patch(json.dumps({"plugins": [{"name": "mcp-client", "config": config}]}))
    [result] = await play(bash("echo [$ONE$TWO] $PLAIN; cat notes.txt"), patch=rows, approve="all")
    assert result.text == "[] production\n<masked credential> <masked credential>"


async def test_what_only_the_users_own_prompt_and_task_call_a_password_reaches_the_model():
    words = f"Log in to https://me:{SECRET}@staging.example.com with password={SECRET}"
    [request] = (await run_script(task=words, set={"agent-loop.system": words})).requests
    assert request.system.startswith(words) and request.messages[0].text == words


async def test_the_approval_of_a_file_that_is_not_private_reveals_nothing(box):
    box.write(".env", f"TOKEN={SECRET}")
    box.write("../outside.txt", SECRET)
    outside, env = await play(calls("read", path="../outside.txt"), bash("cat .env"), approve="all")
    assert (outside.text, env.text) == ("<masked credential>", "TOKEN=<masked credential>")


@pytest.mark.parametrize(("folder", "command"), [("api/v1", "grep -rh TOKEN ."), ("../other", "cat ../other/.env")])
async def test_the_env_of_another_folder_is_masked(box, folder, command):
    box.write(f"{folder}/.env", f"TOKEN={SECRET}\n")
    assert (await run_script(bash(command))).results[0].text.strip() == "TOKEN=<masked credential>"


async def test_reading_gits_history_runs_nothing_that_its_config_names(box):
    box.write(".env", f"TOKEN={SECRET}\n")
    box.write("copy.txt", SECRET)
    git(box, "git init -q; git add -f .env; git commit -qm one; rm .env; git config core.fsmonitor 'touch ran; :'")
    model = await run_script(bash("echo git; cat copy.txt"))
    assert model.results[0].text == "git\n<masked credential>" and not (box.work / "ran").exists()


@pytest.mark.parametrize("command", ["git show HEAD:.env", "git log -p --color=always"])
async def test_a_history_that_is_elsewhere_is_masked_by_the_shape_of_gits_output(box, monkeypatch, command):
    box.write("../far/.env", "DB_PASSWORD=sunflower\n")
    git(box, "cd ../far; git init -q; git add -f .; git commit -qm one")
    monkeypatch.setenv("GIT_DIR", str(box.work / "../far/.git"))
    assert "DB_PASSWORD=<masked credential>" in (await run_script(bash(command))).results[0].text


async def test_a_secret_that_becomes_known_later_is_masked_in_the_history(box, monkeypatch):
    box.write("notes.txt", SECRET)
    assert (await run_script(calls("read", path="notes.txt"))).results[0].text == SECRET
    monkeypatch.setenv("GITHUB_TOKEN", SECRET)
    harness, model = scripted("the first turn", "had two replies", bash("true"), "done", approve="all")
    async with harness:
        await harness.run("go on", resume=box.logs()[0].stem)
    assert [request.messages[2].text for request in model.requests] == ["<masked credential>"] * 2


async def test_such_a_secret_stays_masked_after_a_turn_with_no_reply(model):
    def learn_the_secret(body):
        session.secrets.add([SECRET])
        return server.fails(500, "busy", headers={"retry-after": "0"})

    model.script(learn_the_secret, server.fails(400, "no"), server.says("ok"))
    found = []
    harness = Harness("headless", plugins=[plugin(found.append, "agent", "sessions")], **model.keywords)
    async with harness, found[0].sessions.open() as session:
        for task in (f"use {SECRET}", "again"):
            await found[0].agent.run(session, [Text(task)])
    assert [SECRET in str(request) for request in model.requests] == [True, False, False]


async def test_an_answer_for_a_program_is_exact_or_fails(box):
    box.write(".env", f"STRIPE_PRICE={KEY[3:]}\nTOKEN={SECRET}\n")
    harness, _ = scripted(
        lambda request: json.dumps({"id": KEY[3:] if "price" in request.messages[0].text else SECRET})
    )
    async with harness:
        assert (await harness.run("price", output={"type": "object"})).output == {"id": KEY[3:]}
        with pytest.raises(SeamlineError, match="the answer holds a secret"):
            await harness.run("token", output={"type": "object"})


async def test_the_preview_of_an_undo_shows_no_secret(box):
    box.env["GROQ_API_KEY"] = KEY
    box.write(".env", f"TOKEN={SECRET}\n")
    box.write("a.txt", f"{KEY} {SECRET}\nold\n")
    await play(calls("edit", path="a.txt", old="old", new="new"), patch="checkpoints")
    assert " <masked> <masked>\n" in box.run("sessions", "undo", box.logs()[0].stem, "--yes").stdout


def test_a_batch_keeps_a_key_out_of_its_results(box):
    box.env["GROQ_API_KEY"] = KEY
    box.write("tasks.jsonl", json.dumps({"task": f"Try {KEY}"}))
    box.run("batch", "tasks.jsonl", "--out", "out.jsonl", "--patch", "mock", "--set", f"mock.replies=[{KEY}]")
    results = (box.work / "out.jsonl").read_text()
    assert "completed" in results and KEY not in results


async def test_write_keeps_a_masked_value_of_env_but_may_replace_an_approved_file(box):
    env, code = box.write(".env", f"TOKEN={SECRET}\n"), box.write("a.py", f"key = '{SECRET}'\n")
    steps = [(calls("read", path=name), calls("write", path=name, content="x\n")) for name in ("a.py", ".env")]
    _, refused, *_ = await play(*steps[0], *steps[1], approve="all")
    assert "masked for you" in refused.text and SECRET in code.read_text() and env.read_text() == "x\n"


@pytest.mark.parametrize("size", [1, 3, 4, 7, 13])
@pytest.mark.parametrize("is_call", [False, True])
async def test_a_key_that_is_streamed_in_pieces_is_not_in_the_chunks(box, size, is_call):
    text = json.dumps({"path": f"{SECRET[:6]} is no key, but {SECRET} is."})

    async def stream(request, next):
        is_first = is_call and len(request.messages) == 1
        for piece in (text[at : at + size] for at in range(0, len(text), size)):
            yield ToolCallDelta("a", "read", piece, 0) if is_first else TextDelta(piece)
        yield Finish("stop")

    await run_script(api_key=SECRET, plugins=[middleware("llm/stream", stream)])
    chunks = [each["chunk"] for each in logged(box.logs()[0].stem, "assistant/chunk")]
    streamed = "".join(chunk.get("arguments" if is_call else "text", "") for chunk in chunks)
    assert re.fullmatch(rf'{{"path": "{SECRET[:6]} is no key, but \w{{0,3}}<masked credential> is."}}', streamed)


async def test_the_user_is_told_of_a_mask_in_the_task_or_the_answer(caplog):
    harness, _ = scripted(f"It is {SECRET}", api_key=SECRET)
    async with harness:
        assert (await harness.run(f"Repeat {SECRET}")).text == "It is <masked credential>"
    assert "Your message holds a secret" in caplog.text and "A secret in the answer was masked" in caplog.text


@pytest.mark.needs("bash", "git")
async def test_a_key_file_is_masked_however_git_shows_it(box):
    key = "0123a56789abcdef01f3456789fedcba"
    box.write("config/master.key", key + "\n")
    for words in (["init"], ["add", "."], ["-c", "user.name=t", "-c", "user.email=t@example.com", "commit", "-m", "a"]):
        box.run(*words, program="git")
    [result] = await play(calls("bash", command="git grep . HEAD"), approve="all")
    assert result.text == "HEAD:config/master.key:<masked credential>"
