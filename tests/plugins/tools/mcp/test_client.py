"""The client, against a server that misbehaves."""

import asyncio
import base64
import json
import re
import signal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rig.agent import dump_config, middleware, patch, play, plugin, problems, run, scripted, use
from rig.box import eventually, is_alive
from rig.mcp import fake_server, server_log, server_pids, tool, with_servers
from seamline import SeamlineError
from seamline.llm import Image
from seamline.testing import calls
from seamline_plugins.tools.mcp.toolset import server_prefixes, tool_names

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n....IEND....").decode()


def allowed(**servers):
    return {"patch": with_servers(**servers or {"odd": fake_server()}), "approve": "all"}


async def list_mcp_tools(**keywords):
    harness, model = scripted("done", **keywords)
    async with harness:
        await harness.run("go")
    return {spec.name: spec for spec in model.requests[0].tools if "__" in spec.name}


async def test_a_call_goes_through_the_middleware_and_needs_approval_unless_allowed():
    seen = []

    async def noting(call, next):
        seen.append(call.name)
        return await next(call)

    keywords = {"patch": with_servers(odd=fake_server()), "plugins": [middleware("tools/call", noting)]}
    refused, done = await play(
        calls("odd__env"), calls("odd__echo", text="hi"), set="approvals.allow.tool=[odd__ech*]", **keywords
    )
    assert refused.is_error and "MCP tools need approval" in refused.text and done.text == "echo: hi"
    assert seen == ["odd__env", "odd__echo"] and "call env" not in server_log()


async def test_whoever_is_asked_sees_the_arguments(box):
    questions = []

    class Nobody:
        async def ask(self, session, question):
            questions.append(question.text)

    user = plugin(lambda ctx: ctx.user.register(["own"], Nobody()), "user")
    await use(
        calls("odd__echo", text="wire it"),
        patch=with_servers(odd=fake_server()),
        set="user.disabled=true",
        plugins=[user],
    )
    assert questions[0].endswith('odd__echo\n    {"text":"wire it"}')


async def test_all_pages_load_and_a_cursor_that_repeats_ends_the_listing(caplog):
    pages = [[tool("a")], [tool("b"), tool("a")], [tool("c")]]
    assert (
        list(await list_mcp_tools(**allowed(odd=fake_server({"pages": pages})))) == ["odd__a", "odd__b", "odd__c"]
        and not caplog.text
    )
    assert len(await list_mcp_tools(**allowed(odd=fake_server({"pages": pages, "last_cursor": "1"})))) == 3
    assert "never ends its list" in caplog.text


async def test_a_long_or_odd_name_gets_an_alias_that_leads_back():
    names = ["x" * 70 + "1", "x" * 70 + "2", "files.read", "a.b", "a_b"]
    branch = {
        "name": "mcp-client",
        "prefix": "far_",
        "config": {"servers": {"my server": fake_server({"pages": [[*map(tool, names)]]})}},
    }
    keywords = {"patch": patch(json.dumps({"plugins": [branch]})), "approve": "all"}
    aliases = await list_mcp_tools(**keywords)
    assert {"far_my_server__files_read", "far_my_server__a_b"} < {*aliases} and max(map(len, aliases)) == 64
    assert sorted(result.text for result in await play(*map(calls, aliases), **keywords)) == sorted(
        f"{n}: " for n in names
    )


@settings(max_examples=60)
@given(st.text(min_size=1), st.sets(st.text("ab._ö", min_size=1, max_size=80), max_size=6))
@pytest.mark.long
def test_names_are_valid_distinct_and_independent_of_order(server, tools):
    prefix = server_prefixes([server])[server]
    names = tool_names(sorted(tools), 64 - len(prefix))
    assert all(re.fullmatch(r"[A-Za-z][\w-]{0,63}", prefix + name, re.ASCII) for name in names.values())
    assert len({*names.values()}) == len(tools) and prefix.count("__") == 1
    assert names == tool_names(sorted(tools, reverse=True), 64 - len(prefix))


async def test_a_bad_schema_loses_only_its_own_tool_and_a_choice_of_forms_is_adapted(model, caplog):
    either = {"oneOf": [{"properties": {"id": {"type": "integer"}}}, {"$ref": "#/$defs/named"}]}
    either["$defs"] = {"named": {"properties": {"name": {"type": "string"}}}}
    bad = [{"type": "string"}, 7]
    page = [tool("either", either), {"name": "bare"}, *(tool(f"bad{n}", each) for n, each in enumerate(bad)), None]
    await run(**allowed(odd=fake_server({"pages": [page]})), **model.keywords)
    sent = {each["function"]["name"]: each["function"]["parameters"] for each in model.requests[0]["tools"]}
    assert [name for name in sent if "__" in name] == ["odd__bare", "odd__either"]
    assert list(sent["odd__either"]["properties"]) == ["id", "name"] and "oneOf" not in sent["odd__either"]
    assert all(f'"bad{n}"' in caplog.text for n in range(2))


async def test_the_order_in_which_servers_answer_does_not_change_the_request():
    lists = [
        await list_mcp_tools(**allowed(a=fake_server({"delay": first}), b=fake_server({"delay": 0.2 - first})))
        for first in (0, 0.2)
    ]
    assert repr(lists[0]) == repr(lists[1]) and len(lists[0]) == 14


async def test_tools_can_be_filtered():
    assert list(await list_mcp_tools(**allowed(odd=fake_server(include=["e*", "give"], exclude=["env"])))) == [
        "odd__echo",
        "odd__give",
    ]


async def test_a_changed_list_reaches_the_next_request():
    harness, model = scripted(calls("odd__grow"), calls("odd__grown"), "done", **allowed())
    async with harness:
        await harness.run("go")
    before, after = ({spec.name for spec in request.tools} for request in model.requests[:2])
    assert (before - after, after - before) == ({"odd__echo"}, {"odd__grown"}) and model.results[1].text == "grown: "


async def test_each_kind_of_content_becomes_what_a_model_can_take():
    content = [
        {"type": "text", "text": "plain"},
        {"type": "image", "mimeType": "image/jpeg", "data": PNG},
        {"type": "image", "mimeType": "image/png", "data": base64.b64encode(b"<html>").decode()},
        {"type": "audio", "mimeType": "audio/wav", "data": "AAAA"},
        {"type": "resource", "resource": {"uri": "x://1", "text": "embedded"}},
        {"type": "resource", "resource": {"uri": "x://2", "mimeType": "text/plain", "blob": "YmxvYg=="}},
        {"type": "resource_link", "uri": "x://3", "name": "linked"},
    ]
    mixed, structured, failed, refused, malformed = await play(
        calls("odd__give", content=content),
        calls("odd__give", content=[{"type": "text", "text": ""}], structuredContent={"sum": 3}),
        calls("odd__give", content=content[:1], isError=True),
        calls("odd__fail"),
        calls("odd__give", content="text"),
        **allowed(),
    )
    assert mixed.content[1:] == (Image("image/png", PNG),)
    assert re.fullmatch(r"plain\n.*6 bytes of image/png.*\n.*audio/wav.*\nembedded\nblob\n.*x://3: linked.", mixed.text)
    assert structured.text == '{"sum":3}' and (failed.text, failed.is_error) == ("plain", True)
    assert "no such thing" in refused.text and "malformed" in malformed.text


async def test_a_banner_is_skipped_and_a_megabyte_on_one_line_is_read(caplog, monkeypatch):
    caplog.set_level("DEBUG", "seamline")
    monkeypatch.setattr("seamline_plugins.tools.mcp.toolset.QUIET_SECONDS", 0)
    result = await use(
        calls("odd__echo", text="\u2028ö", times=500_000), **allowed(odd=fake_server({"banner": "Odd 1.0\n{"}))
    )
    assert "The whole result had 1,000,006 characters" in result.text
    assert "Odd 1.0" in caplog.text and 'Waiting for the MCP server "odd"' in caplog.text


@pytest.mark.parametrize(
    ("quirk", "handshake", "starts"), [("only_2026", False, 1), ("fragile", False, 2), ("fragile", True, 1)]
)
async def test_the_oldest_and_the_newest_servers_are_both_understood(quirk, handshake, starts, caplog):
    assert (
        await use(calls("odd__echo"), **allowed(odd=fake_server({quirk: True}, handshake=handshake)))
    ).text == "echo: "
    assert len(server_pids()) == starts and ("handshake: true" in caplog.text) == (starts == 2)


@pytest.mark.parametrize(
    ("server", "said"),
    [
        ({"command": "no-such-program"}, "Install no-such-program"),
        ({"command": "npx -y thing"}, "Put its arguments in args"),
        (
            {"command": "sh", "args": ["-c", "echo no token >&2; exit 7"]},
            "exited with status 7. It last said: no token",
        ),
        ({"command": "sleep", "args": ["60"], "start_timeout": 0.1}, "raise its start_timeout"),
    ],
)
async def test_a_dead_server_is_a_warning_unless_it_is_required(server, said, caplog):
    assert len(await list_mcp_tools(**allowed(odd=fake_server(), dead=server))) == 7
    assert '"dead"' in caplog.text and said in caplog.text
    with pytest.raises(SeamlineError, match=f"(?s)START.*{said}"):
        await list_mcp_tools(**allowed(odd=fake_server(), dead=server | {"required": True}))
    assert not any(map(is_alive, server_pids()))


async def test_a_death_in_mid_call_fails_with_its_last_words_and_the_next_call_reconnects():
    died, echoed = await play(
        calls("odd__die"), calls("odd__echo", text="back"), **allowed(odd=fake_server(env={"TOKEN": "s3cret-t0ken"}))
    )
    assert "cheese $TOKEN" in died.text
    assert died.is_error and "status 3" in died.text and "out of cheese" in died.text and echoed.text == "echo: back"
    assert server_log().count("call die") == 1 and len(server_pids()) == 2


@pytest.mark.long
async def test_a_timeout_and_a_cancellation_are_passed_on_and_the_server_stays(caplog):
    harness, model = scripted(
        calls("odd__hang"), calls("odd__hang"), calls("odd__echo"), "done", **allowed(odd=fake_server(timeout=1.5))
    )
    async with harness, harness.session() as chat:
        turn = asyncio.create_task(chat.run("go"))
        assert await asyncio.to_thread(eventually, lambda: "call hang" in server_log())
        turn.cancel()
        await asyncio.wait([turn])
        await chat.run("again")
    interrupted, late, echoed = (result.text for result in model.results)
    assert "interrupted" in interrupted and "did not answer in 1.5 s" in late and echoed == "echo: "
    assert server_log().count("notifications/cancelled") == 2 and len(server_pids()) == 1 and not caplog.text


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.long
def test_no_server_outlives_the_harness(box, number):
    script = "mock.replies=[{tool: odd__hang}]"
    process = box.start(
        "--patch",
        with_servers(odd=fake_server({"stays": True})),
        "--patch",
        "mock",
        "--set",
        script,
        "--approve",
        "all",
        "go",
    )
    assert eventually(lambda: "call hang" in server_log())
    process.send_signal(number)
    assert "Traceback" not in process.communicate(timeout=20)[1] and process.returncode in (130, 143, -9)
    assert eventually(lambda: not is_alive(server_pids()[0]))


async def test_a_server_runs_in_the_workspace_with_its_own_variables_and_no_models_key(box, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-of-the-model")
    workspace = box.write("other/.keep", "").parent
    seen = (await use(calls("odd__env"), cwd=workspace, **allowed(odd=fake_server(env={"OWN": "yes"})))).text
    assert "sk-of-the-model" not in seen and (json.loads(seen)["OWN"], json.loads(seen)["cwd"]) == (
        "yes",
        str(workspace),
    )


async def test_a_reload_stops_the_servers_that_it_replaces():
    harness, model = scripted(calls("odd__echo"), "one", calls("new__echo"), "two", **allowed())
    async with harness, harness.session() as chat:
        await chat.run("go")
        with_servers(new=fake_server())
        await harness.reload()
        assert list(map(is_alive, server_pids())) == [False, True]
        await chat.run("again")
    assert [result.text for result in model.results] == ["echo: ", "echo: "]


@pytest.mark.long
def test_the_sdk_is_imported_only_by_a_profile_that_starts_a_server(box):
    box.env["PYTHONPROFILEIMPORTTIME"] = "1"
    assert "mcp" not in box.run("--patch", "mock", "hi").stderr
    dump = box.run("--patch", with_servers(odd=fake_server()), "--dump-config")
    assert "mcp-client [odd__*]" in dump.stdout and not re.search(r"\| +mcp\b", dump.stderr) and not server_log()


@pytest.mark.parametrize(
    ("servers", "said"),
    [
        ({"a": {}}, "neither a command nor a url"),
        ({"a": {"command": "x", "url": "http://localhost"}}, "either command"),
        ({"a": {"url": "localhost:80"}}, "must be a URL"),
        ({"a": {"comand": "x"}}, 'Did you mean "command"?'),
        ({"a.b": {"command": "x"}, "a_b": {"command": "x"}}, "would both be a_b__*"),
    ],
)
def test_a_mistake_in_a_server_is_named(servers, said):
    assert said in problems(patch=with_servers(**servers))


async def test_a_reply_that_is_partly_wrong_is_used_as_far_as_it_can_be():
    text = {"type": "text", "text": "kept"}
    printed, novel, broken = await play(
        calls("odd__give", content=[text], print="working..."),
        calls("odd__give", content=[text, {"type": "hologram"}]),
        calls("odd__give", raw="disk full"),
        **allowed(odd=fake_server(timeout=10)),
    )
    assert (printed.text, novel.text) == ("kept", "kept\n[Left out: content of the kind hologram.]")
    assert broken.is_error and "(malformed)" in broken.text and "disk full" in broken.text


@pytest.mark.long
async def test_a_server_that_is_stuck_is_started_again(monkeypatch):
    monkeypatch.setattr("seamline_plugins.tools.mcp.transports.GRACE_SECONDS", 0.01)
    late, echoed = await play(
        calls("odd__hang", blocking=True), calls("odd__echo"), **allowed(odd=fake_server(timeout=1))
    )
    assert "did not answer" in late.text and echoed.text == "echo: " and len(server_pids()) == 2


def test_a_dump_masks_a_secret_among_the_arguments():
    args = [
        "--token",
        "one-secret",
        "--api-key=two-secret",
        "Authorization: Bearer three-secret",
        "--env=API_KEY=${T:-four-secret}",
        "--password",
        "${K:-}",
        "plain",
    ]
    dump = dump_config(patch=with_servers(a={"command": "x", "args": args}))
    harmless = ["--sort-key", "name", "--no-token", "--verbose", "Authorization: Basic ${B:-}"]
    assert "<masked>" not in dump_config(patch=with_servers(a={"command": "x", "args": harmless}))
    assert "-secret" not in dump and '"--token", "<masked>"' in dump and '"${K:-}", plain]' in dump


@pytest.mark.long
async def test_one_sessions_timeout_does_not_end_anothers_call(box, monkeypatch):
    monkeypatch.setattr("seamline_plugins.tools.mcp.client.WAIT_SECONDS", 0.01)

    def reply(request):
        last = request.messages[-1]
        if last.role == "tool":
            return last.text
        return calls("odd__hang", blocking=True) if last.text == "a" else calls("odd__echo")

    harness, _ = scripted(reply, **allowed(odd=fake_server(timeout=2)))
    async with harness:
        first = asyncio.create_task(harness.run("a"))
        await asyncio.sleep(1.6)
        second = asyncio.create_task(harness.run("b"))
        assert "did not answer" in (await first).text
        box.write("go-on", "")
        assert (await second).text == "echo: "


@pytest.mark.long
async def test_a_message_over_the_limit_fails_its_call_alone(monkeypatch):
    monkeypatch.setattr("seamline_plugins.tools.mcp.transports.MAX_EVENT_BYTES", 1 << 20)
    huge, echoed = await play(calls("odd__echo", text="x", times=1_200_000), calls("odd__echo"), **allowed())
    assert "a message of over 1 MiB" in huge.text and echoed.text == "echo: "
