import json
from pathlib import Path

import pytest

from rig import local_servers, server
from rig.agent import logged, middleware, plugin
from rig.constrained import ALWAYS, TEXT_CALL, SmallModel, call, finish, run_on
from rig.server import says
from seamline import seamline_home
from seamline._harness.flags import Flags
from seamline._harness.replay import replay
from seamline.agent import TurnFailed
from seamline.llm import Capabilities, Cost, Model
from seamline.scripted import Fails
from seamline.testing import calls
from seamline_plugins._shared.window import drop_last_reply
from seamline_plugins.agent.constrained_calls import _parameters_in_name

NO_TOOLS = Fails(error="BAD_REQUEST", message="library/gemma3:latest does not support tools")
PRICED = plugin(lambda ctx: ctx.llm.add_models({"mock/*": Model(cost=Cost(input=1, output=2))}), "llm")


def switches(result):
    return [(each["on"], each["reason"]) for each in logged(result.session_id, "model/constrained")]


def remembered():
    return list(seamline_home().glob("constrained-calls/*"))


@pytest.mark.parametrize(
    ("replies", "task", "reason"),
    [
        ([TEXT_CALL], "go", "text-call"),
        ([""], "go", "empty"),
        ([NO_TOOLS], "go", "no-tools"),
        ([Fails(error="BAD_CALL")], "go", "bad-call"),
        (["Open the file in an editor."], "Set the port in app.ini", "no-action"),
        ([calls("glob", pattern="*"), "Use this:\n```\nport = 1\n```"], "Set the port in app.ini", "no-action"),
        ([calls("read", path="absent"), "Sorry."], "go", "no-action"),
        (
            [calls("glob", pattern="*"), calls("glob", pattern="*.bak"), "They are gone."],
            "Remove the backups",
            "no-action",
        ),
        ([calls("grep", pattern="Guess"), "It is nowhere."], "Parser", "no-action"),
        ([calls("glob", pattern="*"), "It is nowhere."], "Find parseDate", "no-action"),
        ([calls("bash", command="echo 'a: 1' >> ./app.json")], "Set a in app.json", "blind-edit"),
        ([calls("bash", command="jq .a . > 'app.json'")], "Set a in app.json", "blind-edit"),
        ([calls("bash", command="sed -i 's/0/1/' app.json")], "Set a in app.json", "blind-edit"),
        ([calls("edit", path="app.ini", old="port", new="1")], "go", "blind-edit"),
        ([calls("glob", pattern="*"), "Send me the error."], "It is slow, so fix app.ini", "no-action"),
        *(
            ([calls("read", path="app.ini"), "Try another port."], task, "no-action")
            for task in (
                "app.ini is rejected. Find out why and fix it.",
                "In app.ini, change the port",
                "app.ini has a typo, could you correct it?",
                "app.ini is broken\nplease fix",
                "Make the tests pass",
                "Create a file like app.ini",
            )
        ),
        (["Use an editor."], "Turn off verbose logging", "no-action"),
        ([f"Like so:\n```\n{TEXT_CALL}\n```"], "go", "no-action"),
        ([calls("grep", text="port")], "go", "stuck"),
        ([[calls("grep", text="port"), calls("glob", pattern="*")]], "go", "stuck"),
        ([calls("grep", pattern="a"), calls("read", path="absent"), calls("glob", pattern="*.py")], "go", "stuck"),
        ([calls("glob", pattern=each) for each in ("*", "**", "app*", "*p*")], "go", "stuck"),
    ],
)
async def test_a_small_model_is_switched_at_the_first_sign(replies, task, reason, caplog):
    Path("app.ini").touch()
    Path("app.json").touch()
    model = SmallModel(call("write", path="made.txt", content="heron"), finish(), ordinary=replies)
    result = await run_on(model, task)
    assert (result.text, switches(result)) == ("done", [(True, reason)])
    assert [path.name for path in Path().glob("*.txt")] == ["made.txt"]
    assert "its calls are now constrained" in caplog.text
    assert len(remembered()) == (reason not in ("no-action", "blind-edit", "stuck"))
    if isinstance(replies[-1], str) and replies[-1]:
        assert not any(json.dumps(replies[-1])[1:-1] in each.text for each in model.steps[0].messages)


@pytest.mark.parametrize(
    ("replies", "task"),
    [
        (["Four."], "What is 2+2?"),
        (["Protocols."], "What is TCP/IP, and what is a unit test?"),
        (["Like so:\n```python\nsorted(items)\n```"], "Show me how to sort a list"),
        ([calls("glob", pattern="*"), "A list."], "What is in this folder?"),
        ([calls("glob", pattern="*"), "Yes."], "Is there a to_do.txt?"),
        ([calls("grep", pattern="tea"), "In todo.txt."], "Find makeTea"),
        ([calls("bash", command="cat todo.txt 2>/dev/null > copy.tmp"), "Tea."], "What is in todo.txt?"),
        ([calls("write", path="a.py", content="1"), "I wrote:\n```\n1\n```"], "Make a.py"),
        ([calls("glob", pattern="*"), "They are already gone."], "Remove the backups"),
        ([calls("read", path="todo.txt"), "The sum is 0."], "Add up the sales"),
        *(
            ([calls("read", path="todo.txt"), "TEA"], task)
            for task in (
                "Read todo.txt. Turn it into a headline.",
                "What is wrong in todo.txt, and how would I fix it?",
                "Look at todo.txt, but do not change it.",
                "Which file has the add, remove and rename functions?",
                "Make a list of the drinks in todo.txt",
                "The sentence is wrong. Fix it: Him like tea.",
            )
        ),
        ([calls("grep", pattern="FIXME"), "There are no such comments."], "Remove any FIXME comments"),
        ([calls("bash", command="echo hi > hello.txt"), "Made."], "Create hello.txt"),
        ([calls("bash", command="date > todo.txt"), "Ran."], "Run date > todo.txt"),
        ([calls("bash", command="echo milk | tee -a todo.txt"), "Added."], "Add milk to the list"),
        ([calls("grep", pattern=each) for each in ("a1", "a2", "tea", "a3", "a4")] + ["Found."], "go"),
        ([calls("bash", command=f"touch {each}") for each in "abcd"] + ["Made."], "go"),
        ([calls("bash", command=each) for each in ("false", "false", "exit 2", "true")] + ["Ran."], "go"),
        ([calls("read", path="a"), calls("write", path="a", content="1"), calls("read", path="a"), "Made."], "go"),
        ([calls("read", path=f"{each}.md") for each in "abcd"] + ["Same."], "go"),
        (
            [[calls("write", path=each, content="1"), calls("lint")] for each in "ab"]
            + [calls("glob", pattern="*"), "1"],
            "go",
        ),
    ],
)
async def test_a_small_model_that_does_its_job_is_left_alone(replies, task):
    for name in "todo.txt", "a.md", "b.md", "c.md", "d.md":
        Path(name).write_text("tea\n")
    result = await run_on(SmallModel(ordinary=replies), task, approve="all")
    assert (result.text, switches(result)) == (replies[-1], [])


async def test_calls_that_are_denied_are_no_sign():
    replies = [calls("read", path="/etc/hostname")] * 3 + [calls("glob", pattern="*"), "I may not."]
    assert switches(await run_on(SmallModel(ordinary=replies), approve="none")) == []


async def test_the_failed_calls_of_an_earlier_turn_are_no_sign():
    replies = calls("glob", pattern="*"), calls("read", path="absent")
    with pytest.raises(TurnFailed) as failure:
        await run_on(SmallModel(ordinary=replies), set={"agent-loop.max_steps": 2})
    later = SmallModel(ordinary=[*reversed(replies), "Absent."])
    assert switches(await run_on(later, resume=failure.value.result.session_id)) == []


FILES = {"a.json": '{\r\n  "port": 1\r\n}\r\n', "a.py": "port = 1\n", "a.toml": "\ufeffport = 1\n"}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    "change",
    [
        {"name": "edit", "old": "1", "new": "2 2"},
        {"name": "edit", "old": "1\n", "new": "[\n", "replace_all": True},
        {"name": "edit", "old": "1  \n", "new": "2 2\n"},
        {"name": "write", "content": "port = ["},
    ],
)
async def test_a_small_models_change_that_breaks_the_syntax_is_refused_and_replays(name, change):
    Path(name).write_bytes(FILES[name].encode())
    arguments = {key: value for key, value in change.items() if key != "name"}
    replies = (
        calls("read", path=name),
        [calls(change["name"], path=name, **arguments), calls("bash", command="touch x")],
    )
    result = await run_on(SmallModel(finish(), ordinary=replies), approve="all")
    assert (Path(name).read_bytes(), switches(result)) == (FILES[name].encode(), [(True, "bad-syntax")])
    assert not Path("x").exists() and not remembered()
    assert (await replay(result.session_id, Flags("base", approve="all"))).difference is None


@pytest.mark.parametrize(
    ("model", "name", "content"),
    [
        ("mock/large-70b", "a.json", "[1]"),
        ("mock/tiny-1b", "tsconfig.json", "[1]"),
        ("mock/tiny-1b", "a.json", "[1,]"),
        ("mock/tiny-1b", "a.txt", "[1]"),
    ],
)
async def test_the_syntax_is_not_checked_for_a_large_model_or_a_file_that_was_not_valid(model, name, content):
    Path(name).write_text(content)
    replies = calls("read", path=name), calls("edit", path=name, old="[1", new="[[1"), "Done."
    result = await run_on(SmallModel(ordinary=replies), name=model)
    assert (Path(name).read_text(), switches(result)) == (f"[{content}", [])


@pytest.mark.parametrize(("end", "content", "signs"), [("2]]", "[[1, 2]]", []), ("3]", "[[1, 2]", ["bad-syntax"])])
async def test_a_change_in_two_edits_is_judged_as_a_whole(end, content, signs):
    Path("a.json").write_text("[1, 2]")
    edits = [calls("edit", path="a.json", old="[1", new="[[1"), calls("edit", path="./a.json", old="2]", new=end)]
    model = SmallModel(call("glob", pattern="*"), finish(), ordinary=[calls("read", path="a.json"), edits, "Done."])
    result = await run_on(model)
    assert (Path("a.json").read_text(), [reason for _, reason in switches(result)]) == (content, signs)


@pytest.mark.parametrize(
    ("deny", "text"), [({"write": ["a.toml"]}, "Not allowed"), ({"tool": ["read"]}, "would get a syntax error. ")]
)
async def test_the_syntax_check_shows_nothing_that_a_rule_hides(deny, text):
    Path("a.toml").write_text("[heron]\n[b]\n")
    model = SmallModel(call("edit", path="a.toml", old="[b]", new="[heron]"), call("glob", pattern="*"), finish())
    await run_on(model, set=ALWAYS | {"approvals.deny": deny})
    assert text in model.steps[1].messages[-1].text


async def test_a_replacement_is_not_finished_while_one_of_its_edits_is_refused():
    Path("a.py").write_text("name = 'Acme'\n")
    Path("b.txt").write_text("Acme\n")
    edit = call("edit", path="a.py", old="'Acme'", new='"Bee\'s"')
    model = SmallModel({"old": "Acme", "new": "Bee's"}, edit, finish(), action="Rename")
    await run_on(model, "Replace Acme with Bee's everywhere", set=ALWAYS)
    assert "finish" not in model.offers[0] and Path("a.py").read_text() == 'name = "Bee\'s"\n'


async def test_a_constrained_edit_that_breaks_the_syntax_is_refused_with_the_parsers_error():
    Path("a.json").write_text("[1]")
    edits = (call("edit", path="a.json", old="1", new=new) for new in ("2,", "2"))
    await run_on(model := SmallModel(*edits, finish()), set=ALWAYS)
    assert Path("a.json").read_text() == "[2]" and "finish" not in model.offers[1]
    assert any("a.json would get a syntax error" in each.text for each in model.steps[1].messages)


BLIND = calls("edit", path="app.ini", old="port", new="8080")


async def test_a_blind_edit_by_a_small_model_is_not_made_or_shown_again_and_replays():
    Path("app.ini").write_text("port = 1\n")
    change = {"path": "app.ini", "old_line": "port = 1", "new_lines": "port = 8080"}
    model = SmallModel(change, finish(), ordinary=[BLIND], action="Change")
    result = await run_on(model, "Use 8080 as the port in app.ini")
    assert Path("app.ini").read_text() == "port = 8080\n"
    assert not any("did not run" in message.text for message in model.steps[0].messages)
    Path("app.ini").write_text("port = 1\n")
    assert (await replay(result.session_id, Flags("base"))).difference is None


async def test_the_calls_before_a_blind_edit_stay_in_the_history_and_those_after_it_do_not_run():
    Path("app.ini").write_text("port = 1\n")
    reply = [calls("write", path="before", content="1"), BLIND, calls("write", path="after", content="1")]
    model = SmallModel(call("glob", pattern="*"), finish(), ordinary=[reply])
    await run_on(model)
    assert Path("before").exists() and not Path("after").exists() and Path("app.ini").read_text() == "port = 1\n"
    assert any("Wrote before" in message.text for message in model.steps[0].messages)


async def test_a_switch_in_mid_task_neither_repeats_a_change_nor_hides_the_refusal():
    for name in "a.txt", "b.txt":
        Path(name).write_text("old\n")
    commands = [calls("bash", command=each) for each in ("cat a.txt", "echo x >> a.txt", "echo x >> b.txt")]
    model = SmallModel(call("bash", command="echo x >> b.txt"), finish(), ordinary=commands, action="Add")
    await run_on(model, "Add a line x to a.txt and b.txt", approve="all")
    assert Path("a.txt").read_text() == Path("b.txt").read_text() == "old\nx\n"
    assert "finish" not in model.offers[0]
    assert any("did not run" in message.text for message in model.steps[0].messages)


async def test_a_command_that_failed_before_a_blind_edit_stays_in_the_history():
    Path("app.ini").touch()
    model = SmallModel(call("glob", pattern="*"), finish(), ordinary=[[calls("bash", command="exit 7"), BLIND]])
    await run_on(model, approve="all")
    assert any("Exit status 7" in message.text for message in model.steps[0].messages)


@pytest.mark.parametrize(
    "look", [calls("read", path="other/app.ini"), calls("bash", command="ls app.ini"), calls("bash", command="ls")]
)
async def test_a_call_that_does_not_show_the_file_is_no_look(look):
    Path("app.ini").write_text("port = 1\n")
    Path("report.txt").touch()
    await run_on(SmallModel(call("glob", pattern="*"), finish(), ordinary=[look, BLIND]), approve="all")
    assert Path("app.ini").read_text() == "port = 1\n"


async def test_a_command_may_change_a_file_that_the_model_has_looked_at():
    Path("todo.txt").write_text("tea\n")
    replies = calls("bash", command="cat todo.txt"), calls("bash", command="echo milk >> todo.txt"), "Added."
    result = await run_on(SmallModel(ordinary=replies), "Add milk to todo.txt", approve="all")
    assert (Path("todo.txt").read_text(), switches(result)) == ("tea\nmilk\n", [])


def test_a_small_model_that_explains_up_to_its_output_limit_is_switched(box, model):
    model.pages = local_servers.ollama(8192)
    reply = json.dumps({"thought": "", "call": finish("Nothing.")})
    look, rambling = server.calls("glob", pattern="*"), server.chat({"content": "First, you should"}, "length")
    model.script(look, rambling, says('{"order": "Answer"}'), says(reply))
    assert box.run(*model.flags, "What is wrong in this project?").stdout == "Nothing.\n"


async def test_an_edit_of_a_line_that_the_user_quotes_is_made():
    Path("app.ini").write_text("port = 1\n")
    edit = calls("edit", path="app.ini", old="port = 1", new="port = 2")
    result = await run_on(SmallModel(ordinary=[edit, "Done."]), "In app.ini, port = 1 must be 2")
    assert (Path("app.ini").read_text(), switches(result)) == ("port = 2\n", [])


async def test_an_order_is_not_done_again_once_its_calls_have_left_the_history():
    async def forget(step, next):
        if step.number == 2:
            drop_last_reply(step.session)
        return await next(step)

    model = SmallModel(ordinary=[calls("write", path="todo.txt", content="milk"), "Added."])
    result = await run_on(model, "Add milk to todo.txt", plugins=[middleware("agent/step", forget)])
    assert (result.text, switches(result)) == ("Added.", [])


@pytest.mark.parametrize(
    ("name", "looks"),
    [
        ("mock/tiny-1b", [calls("read", path="./app.ini")]),
        ("mock/tiny-1b", [calls("grep", pattern="p.rt")]),
        ("mock/large-70b", []),
    ],
)
async def test_an_edit_is_made_after_a_look_or_by_a_large_model(name, looks):
    Path("app.ini").write_text("port = 1\n")
    result = await run_on(SmallModel(ordinary=[*looks, BLIND, "Done."]), name=name)
    assert (Path("app.ini").read_text(), switches(result)) == ("8080 = 1\n", [])


async def test_the_requests_of_a_strong_model_are_the_same_as_without_the_row():
    replies, sent = ["", calls("read", path="absent"), TEXT_CALL, calls("glob", pattern="*"), "Edit it."], []
    for is_disabled in (False, True):
        model = SmallModel(ordinary=replies)
        await run_on(model, "Fix a.py", name="mock/large-70b", set={"constrained-calls.disabled": is_disabled})
        sent.append([(r.system, r.tools, r.options, [m.text for m in r.messages]) for r in model.requests])
    assert sent[0] == sent[1] and len(sent[0]) == 5


@pytest.mark.parametrize(("replies", "tries"), [([TEXT_CALL], 2), (["", TEXT_CALL], 3), ([NO_TOOLS], 1)])
async def test_a_model_of_unknown_size_is_switched_only_when_the_need_is_certain(replies, tries):
    model = SmallModel(finish(), ordinary=replies)
    assert (await run_on(model, name="mock/m")).text == "done"
    assert sum(bool(request.tools) for request in model.requests) == tries


@pytest.mark.parametrize(
    "reply",
    [
        "",
        Fails(error="BAD_REQUEST", message="parallel_tool_calls is not supported"),
        Fails(error="BAD_REQUEST", message="Function tools with reasoning_effort are not supported here."),
        Fails(error="BAD_REQUEST", message="This model does not support tool_choice."),
    ],
)
async def test_a_large_model_is_not_switched_for_silence_or_for_another_refusal(reply):
    with pytest.raises(TurnFailed, match=r"NO_ANSWER|BAD_REQUEST"):
        await run_on(model := SmallModel(ordinary=[reply]), name="mock/coder-480b")
    assert all(request.tools for request in model.requests)


async def test_a_tool_that_is_called_finish_keeps_working():
    own = plugin(lambda ctx: ctx.tools.tool(lambda: "heron", name="finish"), "tools")
    await run_on(model := SmallModel(ordinary=["", calls("finish"), "done"]), plugins=[own])
    assert model.results[0].text == "heron"


async def test_a_vendors_model_is_switched_only_if_its_name_says_that_it_is_small():
    with pytest.raises(TurnFailed, match="NO_ANSWER"):
        await run_on(SmallModel(), name="mock/frontier", plugins=[PRICED])
    assert (await run_on(SmallModel(finish()), name="mock/llama-8b", plugins=[PRICED])).text == "done"


def test_the_size_comes_from_a_local_server(box, model):
    model.pages = local_servers.ollama(8192)
    reply = json.dumps({"thought": "", "call": finish("Hello.")})
    model.script(says(""), says('{"order": "Chat"}'), says(reply))
    result = box.run(*model.flags, "Hi")
    assert result.stdout == "Hello.\n" and "now constrained" in result.stderr
    assert "tools" not in model.requests[2] and model.requests[2]["response_format"]["type"] == "json_schema"


@pytest.mark.parametrize(
    ("id", "billions"),
    [
        ("HuggingFaceTB/SmolLM2-1.7B-Instruct", 1.7),
        ("qwen3:4b-instruct-q4_K_M", 4),
        ("qwen3-coder:30b-a3b", 30),
        ("gemma3:270m", 0.27),
        ("Qwen2.5-14B-Instruct-1M", 14),
        ("mixtral:8x7b", None),
        ("claude-sonnet-1m", None),
        ("minimax-m2", None),
        ("model-4bit", None),
    ],
)
def test_the_size_in_a_name(id, billions):
    assert _parameters_in_name(id) == (billions and pytest.approx(billions * 1e9))


async def test_a_switch_is_remembered_for_that_model_alone_and_for_a_time():
    await run_on(SmallModel(finish()))
    later = SmallModel(finish())
    assert switches(await run_on(later)) == [(True, "remembered")]
    assert not any(request.tools for request in later.requests)
    assert switches(await run_on(SmallModel(ordinary=["Hi."]), name="mock/other-1b")) == []
    [file] = remembered()
    stored = json.loads(file.read_text())
    for content in json.dumps(stored | {"time": stored["time"] - 31 * 86400}), json.dumps(stored | {"format": 2}), "{":
        file.write_text(content)
        assert switches(await run_on(SmallModel(ordinary=["Hi."]))) == []


async def test_a_resumed_session_stays_switched_though_nothing_is_stored():
    keywords = {"set": {"constrained-calls.remember_days": 0}}
    first = await run_on(SmallModel(finish()), **keywords)
    second = await run_on(SmallModel(finish("again"), ordinary=["ordinary"]), resume=first.session_id, **keywords)
    assert (second.text, remembered()) == ("again", [])


async def test_never_wins_over_always_a_sign_and_the_memory():
    await run_on(SmallModel(finish()))
    never = ALWAYS | {"constrained-calls.never": ["mock/tiny*"]}
    assert (await run_on(SmallModel(ordinary=[TEXT_CALL, "ordinary"]), set=never)).text == "ordinary"


async def test_always_holds_only_while_it_is_set():
    first = await run_on(SmallModel(finish(), ordinary=["ordinary"]), set=ALWAYS)
    assert (first.text, switches(first), remembered()) == ("done", [(True, "setting")], [])
    assert (await run_on(SmallModel(ordinary=["ordinary"]), resume=first.session_id)).text == "ordinary"


@pytest.mark.parametrize("reply", ["Plain words.", Fails(error="BAD_REQUEST"), calls("write", path="a", content="")])
async def test_a_server_that_ignores_or_refuses_the_schema_gets_ordinary_calls_again(reply):
    result = await run_on(SmallModel(reply, ordinary=[TEXT_CALL, TEXT_CALL, "ordinary"]))
    assert (result.text, switches(result)) == ("ordinary", [(True, "text-call"), (False, "refused")])
    assert not remembered() and not Path("a").exists()


async def test_an_adapter_with_no_schemas_is_never_switched():
    model = SmallModel(ordinary=[TEXT_CALL, "ordinary"])
    model.capabilities = lambda route, id: Capabilities()
    assert switches(await run_on(model)) == []


async def test_a_home_that_cannot_be_written_does_not_fail_the_turn(caplog):
    seamline_home().mkdir(exist_ok=True)
    (seamline_home() / "constrained-calls").touch()
    assert (await run_on(SmallModel(finish()))).text == "done"
    assert "only for this session" in caplog.text


async def test_a_replay_follows_the_log_and_not_what_is_remembered_now():
    Path("a.txt").write_text("heron")
    results = [await run_on(SmallModel(finish(), action="Answer"), "Tell me of a.txt") for _ in range(2)]
    assert [switches(each) for each in results] == [[(True, "text-call")], [(True, "remembered")]]
    assert (await replay(results[0].session_id, Flags("base"))).difference is None
    remembered()[0].unlink()
    for result in results:
        assert (await replay(result.session_id, Flags("base"))).difference is None
    assert not remembered()
