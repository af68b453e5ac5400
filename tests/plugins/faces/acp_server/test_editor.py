"""`--profile acp` as a process, driven by the protocol's own library."""

import asyncio
import base64
import json
import sys

import pytest
from acp import schema

from rig.box import is_alive, of_type, parse_lines
from rig.mcp import fake_server, prompt_server, sdk_server, server_pids
from rig.server import calls, chat, fails, parallel_calls, says, sse

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n....IEND....").decode()
PRICED = "--set", "openai-chat.routes.adhoc.models.test-model={context_window: 50000, cost: {input: 1000, output: 0}}"
NOTICES = schema.ClientCapabilities.model_validate({"session": {"notices": {}}})


def delta(**fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": None}]}


def text_of(call):
    return "".join(each["content"].get("text", "") for each in call["content"] if each["type"] == "content")


def diffs_of(call):
    return [(each.get("oldText"), each["newText"]) for each in call["content"] if each["type"] == "diff"]


def stdio_server(name, quirks=None, **env):
    variables = [schema.EnvVariable(name=key, value=value) for key, value in env.items()]
    return schema.McpServerStdio(name=name, **fake_server(quirks), env=variables)


def outcomes(box):
    return [end["outcome"] for log in box.logs() for end in of_type(parse_lines(log.read_text()), "turn/end")]


async def test_a_turn_is_shown_as_it_happens_and_again_when_loaded(box, model, editors):
    notes = box.write("notes.txt", "one\ntwo\n")
    model.script(
        calls("read", path="notes.txt", offset=1),
        calls("edit", path="notes.txt", old="two", new="2"),
        calls("write", path="notes.txt", content="gone\n"),
        calls("edit", path="notes.txt", old="absent", new="x"),
        chat({"reasoning": "Hm.", "content": "Done."}, "stop"),
    )
    editor = await editors(*model.flags, *PRICED)
    assert editor.greeting.agent_capabilities.load_session and editor.greeting.agent_capabilities.mcp_capabilities.sse
    session = await editor.new()

    response = await editor.say(session, "Tidy up")

    assert (response.stop_reason, response.usage.input_tokens, response.usage.output_tokens) == ("end_turn", 50, 25)
    assert "stopReason" in editor.wire[-1]["result"]
    assert (editor.text(), editor.text("agent_thought_chunk")) == ("Done.", "Hm.")
    read, edit, write, failed = editor.calls()  # Though the model gave all the same id.
    assert (read["kind"], read["title"], read["status"]) == ("read", "read notes.txt", "completed")
    assert read["locations"] == [{"path": str(notes), "line": 1}] and read["rawInput"]["offset"] == 1
    assert (diffs_of(edit), diffs_of(write)) == ([("one\ntwo\n", "one\n2\n")], [("one\n2\n", "gone\n")])
    assert (failed["status"], diffs_of(failed)) == ("failed", [])
    gauge = editor.updates("usage_update")[-1]
    assert (gauge["used"], gauge["size"], gauge["cost"]["amount"]) == (15, 50000, pytest.approx(0.05))

    unused = await editor.agent.new_session(cwd=str(box.work), mcp_servers=[])
    assert unused.config_options[0].current_value == "adhoc/test-model"
    [listed] = (await editor.agent.list_sessions(cwd=str(box.work))).sessions
    assert (listed.session_id, listed.title) == (session, "Tidy up")
    assert not (await editor.agent.list_sessions(cwd=str(box.home))).sessions
    await editor.agent.close_session(session_id=session)
    assert (await editor.failure(editor.say(session))).startswith("NO_SESSION")

    live = [(call["toolCallId"], call["status"]) for call in editor.calls()]
    editor.wire.clear()
    loaded = await editor.agent.load_session(session_id=session, cwd=str(box.work), mcp_servers=[])
    assert (editor.text("user_message_chunk"), editor.text()) == ("Tidy up", "Done.")
    assert [(call["toolCallId"], call["status"]) for call in editor.calls()] == live
    assert diffs_of(editor.calls()[1]) == [("two", "2")] and editor.updates()[-1] == gauge
    assert loaded.config_options[0].current_value == "adhoc/test-model"

    editor.wire.clear()
    await editor.agent.resume_session(session_id=session, cwd=str(box.work))
    assert not editor.updates()
    await editor.agent.set_config_option(session_id=session, config_id="model", value="adhoc/other")
    assert (await editor.say(session, "More")).usage.input_tokens == 10
    assert model.requests[-1]["model"] == "other" and "Tidy up" in json.dumps(model.requests[-1])


@pytest.mark.needs("bash")
async def test_approvals_and_cancellation(box, model, editors):
    editor = await editors(*model.flags)
    session = await editor.new()
    count = calls("bash", command="echo x >> count")
    model.script(count, count, count, count, calls("bash", command="touch no"), says("ok"))
    editor.answers = ["yes", "no", "session", "made up"]
    await editor.say(session)
    assert (box.work / "count").read_text() == "x\n" * 3 and not (box.work / "no").exists()
    assert [call["status"] for call in editor.calls()] == ["completed", "failed", "completed", "completed", "failed"]
    request = editor.requests()[0]
    assert [option["kind"] for option in request["options"]] == ["allow_once", "allow_always", "reject_once"]
    assert (request["toolCall"]["kind"], request["toolCall"]["title"]) == ("execute", "echo x >> count")

    async def silence():
        await editor.agent.cancel(session_id=session)
        await asyncio.Event().wait()

    for answer in (silence, lambda: {"outcome": "cancelled"}):
        model.script(calls("bash", command="touch no"))
        editor.answers = [answer]
        assert (await editor.say(session)).stop_reason == "cancelled"
        assert len(model.requests) == 1 and editor.calls()[-1]["status"] == "failed"

    model.script(calls("bash", command="sleep 60 & echo $! > pid.tmp; mv pid.tmp pid; wait"), says("back"))
    editor.answers = ["yes"]
    turn = asyncio.create_task(editor.say(session))
    await editor.until((box.work / "pid").exists)
    assert (await editor.failure(editor.say(session))).startswith("SESSION_BUSY")
    await editor.agent.cancel(session_id=session)
    await editor.agent.cancel(session_id=session)
    following = asyncio.create_task(editor.say(session))  # Before the first has answered.
    assert ((await turn).stop_reason, (await turn).usage.input_tokens) == ("cancelled", 10)
    assert not is_alive(int((box.work / "pid").read_text())) and not (box.work / "no").exists()
    assert (await following).stop_reason == "end_turn"
    assert outcomes(box) == ["completed", "aborted", "aborted", "aborted", "completed"]


@pytest.mark.long
async def test_each_question_is_about_its_own_call_and_session(box, model, editors):
    box.write("a.env", "A")
    box.write("b.env", "B")
    editor = await editors(*model.flags)
    first, second = await editor.new(), await editor.new(box.home)
    model.script(parallel_calls(("read", {"path": "a.env"}), ("read", {"path": "b.env"})), says("other"), says("ok"))

    async def after_the_other_session():
        assert (await editor.say(second)).stop_reason == "end_turn"
        return {"outcome": "selected", "optionId": "yes"}

    editor.answers = [after_the_other_session, lambda: 1 / 0]
    await editor.say(first)

    shown = {call["toolCallId"]: call for call in editor.calls()}
    for request, status in zip(editor.requests(), ["completed", "failed"], strict=True):
        call = shown[request["toolCall"]["toolCallId"]]
        assert request["sessionId"] == first and call["status"] == status
        assert call["rawInput"]["path"] in text_of(request["toolCall"])


@pytest.mark.long
async def test_a_diff_shows_no_secret(box, model, editors):
    box.write(".env", "TOKEN=x9Kq2mZ7pL4w\n")
    box.write("notes.txt", "x9Kq2mZ7pL4w old")
    model.script(calls("edit", path="notes.txt", old="old", new="new"), says("ok"))
    editor = await editors(*model.flags)
    await editor.say(await editor.new())
    assert diffs_of(editor.calls()[0]) == [("<masked credential> old", "<masked credential> new")]
    assert not editor.saw("x9Kq2mZ7pL4w")


@pytest.mark.long
async def test_a_private_file_is_in_no_diff_and_a_question_needs_no_call(box, model, editors):
    box.write(".env", "A=1\nKEY=hidden\n")
    box.write(
        "asks.py",
        """
        from seamline import hookimpl
        from seamline.user import Question

        inject = ["user", "agent"]

        @hookimpl
        def apply(ctx):
            async def ask(turn, next):
                print("a stray print")
                assert await ctx.user.ask(turn.session, Question("Your name?")) is None
                assert await ctx.user.ask(turn.session, Question("Which?", ["tea", "milk"])) == "milk"
                return await next(turn)

            ctx.on("agent/turn", ask)
        """,
    )
    editor = await editors(*model.flags, "--patch", str(box.write("p.yaml", "plugins: [{name: ./asks.py}]")))
    model.script(calls("edit", path=".env", old="A=1", new="A=2"), says("ok"))
    editor.answers = ["milk", "yes"]
    await editor.say(await editor.new())
    question, edit = editor.calls()
    assert question["status"] == "completed" and "Which?" in text_of(question)
    assert diffs_of(edit) == diffs_of(editor.requests()[1]["toolCall"]) == [("A=1", "A=2")]
    assert not editor.saw("hidden")


@pytest.mark.long
async def test_what_a_prompt_may_hold(box, model, editors):
    editor = await editors(*model.flags)
    rule = schema.SystemPrompt(mode="append", content=[schema.TextContentBlock(text="Answer in Welsh.")])
    session = await editor.new(system_prompt=rule)
    uri = (box.work / "a b.py").as_uri()
    await editor.say(
        session,
        "Look",
        " ",
        schema.ImageContentBlock(data=PNG, mime_type="image/jpeg"),
        schema.ResourceContentBlock(name="a", uri=uri),
        schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents(uri=f"{uri}#L2:3", text="x = '```'")),
        schema.EmbeddedResourceContentBlock(resource=schema.BlobResourceContents(uri="zip://x", blob="AAAA")),
    )
    assert [part.get("text") or part["image_url"]["url"] for part in model.requests[0]["messages"][1]["content"]] == [
        "Look",
        f"data:image/png;base64,{PNG}",
        f"[Attached, not yet read: {box.work}/a b.py]",
        f"[Attached: {box.work}/a b.py (L2:3)]\n````\nx = '```'\n````",
        "[Attached, but binary and left out: zip://x]",
    ]
    for request, said in (
        (editor.say(session, " "), "USAGE: the task is empty"),
        (editor.say(session, schema.ImageContentBlock(data="AAAA", mime_type="image/png")), "USAGE: an image"),
        (editor.say(session, schema.AudioContentBlock(data="AAAA", mime_type="audio/wav")), "USAGE: a prompt"),
        (editor.new("relative"), "USAGE"),
        (editor.new(system_prompt=rule.model_copy(update={"mode": "override"})), "USAGE: a system prompt"),
        (editor.agent.resume_session(session_id="../nothing", cwd=str(box.work)), "NO_SESSION"),
        (editor.agent.set_config_option(session_id=session, config_id="model", value="no-such"), "MODEL_NOT_FOUND"),
    ):
        assert (await editor.failure(request)).startswith(said)

    await editor.agent.resume_session(session_id=session, cwd=str(box.home))
    await editor.say(session)
    assert f"It works in {box.work}" in text_of(editor.calls()[0])
    await editor.say(await editor.new())
    assert ["in Welsh" in request["messages"][0]["content"] for request in model.requests] == [True, True, False]


@pytest.mark.long
async def test_limits_are_stop_reasons_and_other_failures_are_errors(box, model, editors):
    editor = await editors(*model.flags, "--max-steps", "2", "--retries", "0")
    session = await editor.new()
    for reply, reason in (
        (calls("glob", pattern="*"), "max_turn_requests"),
        (chat({"content": "Cut"}, "length"), "max_tokens"),
        (chat({"content": ""}, "content_filter"), "refusal"),
    ):
        model.script(reply)
        assert (await editor.say(session, f"Ask for {reason}")).stop_reason == reason
    model.script(fails(401, "a bad key"))
    failure = await editor.failure(editor.say(session))
    assert failure.startswith("AUTH: ") and "a bad key" in failure
    assert "Ask for max_tokens" in (sent := json.dumps(model.requests[-1])) and "Ask for refusal" not in sent


@pytest.mark.long
async def test_a_reply_that_broke_off_is_parted_from_the_next_attempt(box, model, editors):
    whole = sse(delta(content="Whole \ud83d"), delta(content="\ude00"), {"choices": [{"finish_reason": "stop"}]})
    model.script(fails(429, "slow down", {"retry-after": "0"}), sse(delta(content="Hal"), done=False), whole)
    editor = await editors(*model.flags, capabilities=NOTICES)
    await editor.say(session := await editor.new())
    notice, half, mark, *rest = editor.updates("notice", "agent_message_chunk", "tool_call")
    assert notice["title"].startswith("Retry 1 of 3") and "slow down" in notice["description"]
    assert mark["title"].startswith("That reply broke off. Retry 2 of 3")
    assert editor.text() == "HalWhole 😀" and half["messageId"] != rest[0]["messageId"] == rest[1]["messageId"]
    editor.wire.clear()
    await editor.agent.load_session(session_id=session, cwd=str(box.work), mcp_servers=[])
    assert editor.text() == "Whole 😀" and not editor.calls()


@pytest.mark.long
@pytest.mark.needs("bash")
async def test_a_session_is_loaded_after_its_process_was_killed(box, model, editors):
    model.script(calls("bash", command="touch began; sleep 60"), says("back"))
    first, second = [await editors(*model.flags, "--approve", "all") for _ in range(2)]
    turn = asyncio.create_task(first.say(session := await first.new()))
    await first.until((box.work / "began").exists)
    load = {"session_id": session, "cwd": str(box.work), "mcp_servers": []}
    for editor in (first, second):
        assert (await editor.failure(editor.agent.load_session(**load))).startswith("SESSION_BUSY")
    first.process.kill()
    await asyncio.gather(turn, asyncio.to_thread(first.process.wait, 20), return_exceptions=True)
    await second.agent.load_session(**load)
    assert [call["status"] for call in second.calls()] == ["failed"]
    assert (await second.say(session)).stop_reason == "end_turn" and len(second.calls()) == 1


@pytest.mark.long
async def test_a_long_list_of_sessions_comes_in_pages(box, model, editors):
    editor = await editors(*model.flags)
    await editor.say(await editor.new())
    [log] = box.logs()
    for number in range(120):
        log.with_stem(f"copy-{number}").write_bytes(log.read_bytes())
    first = await editor.agent.list_sessions()
    second = await editor.agent.list_sessions(cursor=first.next_cursor)
    assert len({each.session_id for each in first.sessions + second.sessions}) == 121 and not second.next_cursor


@pytest.mark.long
@pytest.mark.needs("bash", "bwrap")
async def test_the_sandbox_is_around_the_folder_of_the_session(box, model, editors):
    model.script(calls("bash", command=f"touch in {box.home}/out"), calls("write", path="in", content="x"), says("ok"))
    editor = await editors(*model.flags, "--patch", "sandbox")
    await editor.say(await editor.new())
    assert not editor.requests() and not (box.home / "out").exists()
    assert diffs_of(editor.calls()[1]) == [("", "x")]


@pytest.mark.long
@pytest.mark.needs("bash")
async def test_a_subagent_is_seen_and_asks_inside_its_call(box, model, editors):
    model.script(
        calls("subagent", agent="spawn", task="Make it"), calls("bash", command="touch made"), says("Made."), says("ok")
    )
    editor = await editors(*model.flags, "--patch", "subagents")
    editor.answers = ["yes"]
    await editor.say(await editor.new())
    [call], [request] = editor.calls(), editor.requests()
    assert request["toolCall"]["toolCallId"] == call["toolCallId"] and "touch made" in request["toolCall"]["title"]
    assert editor.saw("spawn: → bash touch made") and (box.work / "made").exists()
    assert (call["title"], editor.text()) == ("subagent spawn Make it", "ok")
    assert len((await editor.agent.list_sessions()).sessions) == 1


@pytest.mark.long
async def test_the_mcp_servers_of_the_editor_serve_one_session(box, model, editors):
    editor = await editors(*model.flags)
    servers = [
        stdio_server("my odd", TOKEN="${NOT_EXPANDED}"),
        stdio_server("second"),
        stdio_server("my/odd"),
        schema.McpServerStdio(name="dead", command=sys.executable, args=["-c", "exit('no licence')"], env=[]),
        schema.HttpMcpServer(name="bad", url="nowhere", headers=[]),
    ]
    session, other = await editor.new(mcp_servers=servers), await editor.new()
    model.script(calls("my_odd__env"), calls("second__echo", text="hi"), says("ok"))
    editor.answers = ["yes", "no"]
    await editor.say(session)
    clash, bad, dead, env, refused = editor.calls()
    assert "Rename one" in text_of(clash) and "url: this must be" in text_of(bad) and "no licence" in text_of(dead)
    assert "${NOT_EXPANDED}" in text_of(env) and refused["status"] == "failed"
    await editor.say(other)
    assert "__echo" not in json.dumps(model.requests[-1])
    await editor.say(session)
    assert len(editor.calls()) == 5  # The warnings come once.
    await editor.agent.close_session(session_id=session)
    assert len(server_pids()) == 2 and not any(map(is_alive, server_pids()))


@pytest.mark.long
async def test_a_server_on_http_is_asked_with_the_headers_of_the_editor(model, editors):
    editor = await editors(*model.flags)
    for kind, path in ((schema.HttpMcpServer, "/mcp"), (schema.SseMcpServer, "/events")):
        model.pages[path] = fails(401, "who are you?")
        url, earlier = model.url.removesuffix("/v1") + path, len(model.received)
        server = kind(name="far", url=url, headers=[{"name": "X-Token", "value": "t"}])
        assert (await editor.say(await editor.new(mcp_servers=[server]))).stop_reason == "end_turn"
        first = model.received[earlier]
        assert (first.path, first.headers["x-token"], bool(first.content)) == (path, "t", kind is schema.HttpMcpServer)
    assert ["401" in text_of(call) for call in editor.calls()] == [True, True]


@pytest.mark.long
async def test_a_slow_mcp_server_holds_up_neither_a_cancellation_nor_the_end(box, model, editors):
    editor = await editors(*model.flags)
    session = await editor.new(mcp_servers=[stdio_server("slow", {"delay": 60})])
    turn = asyncio.create_task(editor.say(session))
    await editor.until(server_pids)
    await editor.agent.cancel(session_id=session)
    assert (await turn).stop_reason == "cancelled" and not model.requests
    assert await editor.leave() == 0 and not any(map(is_alive, server_pids()))


@pytest.mark.long
async def test_the_mcp_extra_is_needed_only_for_servers(box, model, editors):
    box.env["PYTHONPATH"] = str(box.write("site/sitecustomize.py", "import sys; sys.modules['mcp'] = None").parent)
    editor = await editors(*model.flags, capabilities=NOTICES)
    await editor.say(await editor.new())
    assert not editor.updates("notice")
    assert (await editor.say(await editor.new(mcp_servers=[stdio_server("odd")]))).stop_reason == "end_turn"
    assert "seamline[mcp]" in editor.updates("notice")[0]["description"]


@pytest.mark.long
@pytest.mark.parametrize(("forms", "free_answer"), [({}, "Nobody is there"), ({"form": {}}, "answered: Ada")])
async def test_the_model_can_ask_the_user_and_show_them_things(editors, model, forms, free_answer):
    model.script(
        calls("display", title="Sizes", table=[["File", "Bytes"], ["a|b", 4]]),
        calls("ask_user", question="Which?", choices=["no", "blue"]),
        calls("ask_user", question="Your name?"),
        says("Done."),
    )
    editor = await editors(*model.flags, capabilities=schema.ClientCapabilities.model_validate({"elicitation": forms}))
    editor.answers = ["blue", "Ada"]
    await editor.say(await editor.new())
    [table] = [call["content"][0]["content"]["text"] for call in editor.calls() if call["title"] == "Sizes"]
    assert table == "| File | Bytes |\n| --- | --- |\n| a\\|b | 4 |"
    assert [option["name"] for option in editor.requests()[0]["options"]] == ["no", "blue"]
    assert "answered: blue" in str(model.requests[2]) and free_answer in model.tool_result()


@pytest.mark.long
async def test_a_servers_prompts_instructions_roots_and_questions_belong_to_its_session(box, model, editors):
    forms = schema.ClientCapabilities.model_validate({"elicitation": {"form": {}}})
    editor = await editors(*model.flags, "--approve", "all", capabilities=forms)
    marsh = box.write("marsh/.keep", "").parent
    ours = await editor.new(marsh, [schema.McpServerStdio(name="pond", **sdk_server(), env=[])])
    theirs = await editor.new(mcp_servers=[schema.McpServerStdio(name="odd", **prompt_server([{"name": "p"}]), env=[])])
    await editor.until(lambda: len(editor.updates("available_commands_update")) == 2)
    updates = [each["params"] for each in editor.wire if each.get("method") == "session/update"]
    listed = {each["sessionId"]: [it["name"] for it in each["update"]["availableCommands"]] for each in updates}
    assert listed == {ours: ["pond:survey"], theirs: ["odd:p"]}

    model.script(calls("pond__where"), calls("pond__ask", topic="dawn"), says("Done."), says("Done."))
    editor.answers = ["Type an answer", "heron"]
    await editor.say(ours, "/pond:survey marsh", "And be quick.")
    sent = json.dumps(model.requests[-1])
    assert "Survey marsh in spring." in sent and "And be quick." in sent and "Count before you wade." in sent
    assert marsh.as_uri() in sent and model.tool_result() == "heron"

    assert 'no command "/pond:survey"' in await editor.failure(editor.say(theirs, "/pond:survey marsh"))
    await editor.say(theirs, "/tmp is full")
    assert "Count before" not in json.dumps(model.requests[-1]) and "/tmp is full" in json.dumps(model.requests[-1])
