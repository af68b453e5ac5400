"""The real LiteLLM against scripted servers. The library runs in its own process, which these tests share."""

import asyncio
import json
import os
import socket
import sys
from contextlib import asynccontextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from rig.agent import llm_of, patch, problems, run
from rig.box import CHECKOUT, PYTHON, eventually, is_alive
from rig.protocols import USAGE, Thought, Use, anthropic, encode_reply, google, responses
from seamline import testing
from seamline.llm import Image, LlmError, Message, Request, Text, ToolResult, ToolSpec, Usage
from seamline.testing import ModelServer, Response, events, lines
from seamline.testing.suites.llm import PIXEL, SAMPLES, WEATHER, from_user
from seamline_plugins.llm.litellm_sdk import process
from seamline_plugins.llm.litellm_sdk.vendor_reply import VendorReply

pytestmark = pytest.mark.long

KEY = "lab-key-0123456789abcdef"
CLAUDE, COMMAND = "claude-haiku-4-5", "command-a-03-2025"
SHIPPED = yaml.safe_load((CHECKOUT / "profiles/litellm-sdk.yaml").read_text())["plugins"][0]["config"]["routes"]
HI = Request(route="lab", model="m", messages=[from_user("Hi.")])
ENDLESS = replace(events({"choices": [{"delta": {"content": "So"}}]}), then_repeat=b": wait\n\n")
TABLE = Path(find_spec("litellm").origin).with_name("model_prices_and_context_window_backup.json")


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workspace")
    (folder / ".env").write_text("USE_LITELLM_PROXY=true\nOPENAI_API_KEY=from-the-file\n")
    for name in ("sitecustomize.py", "tiktoken.py"):
        (folder / name).write_text("import os; os._exit(1)")
    yield folder
    process._worker.stop()


@pytest.fixture
def worker(workspace):
    """Start the worker among settings and files that it must ignore, and wait, so that no time limit has the import."""
    with pytest.MonkeyPatch.context() as outer:
        outer.chdir(workspace)
        outer.setattr(sys, "path", [str(workspace), *sys.path])
        outer.setenv("USE_LITELLM_PROXY", "true")
        outer.setenv("LITELLM_DROP_PARAMS", "true")
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                process._hand_over(theirs)
            ours.sendall(b"\n")
            ours.recv(1)


@pytest.fixture
def server(worker):
    with ModelServer() as server:
        yield server


def overlay(server, vendor, **route):
    route = {"vendor": vendor, "base_url": server.url, "api_key": KEY} | route
    return patch(json.dumps({"plugins": [{"name": "litellm-sdk", "config": {"routes": {"lab": route}}}]}))


async def ask(server, vendor, model="m", route=None, **fields):
    llm = llm_of(patch=overlay(server, vendor, **route or {}))
    return await llm.complete(Request(route="lab", model=model, **{"messages": [from_user("Hi.")]} | fields))


async def error_of(*args, **more):
    with pytest.raises(LlmError) as caught:
        await ask(*args, **more)
    return caught.value


def cohere(blocks, reason="COMPLETE", usage=USAGE, form="event: {}\ndata: {}\n\n"):
    sent = [{"type": "message-start", "delta": {"message": {"role": "assistant"}}}]
    for index, block in enumerate(blocks):
        if isinstance(block, Text):
            pieces = {"content-delta": {"content": {"text": block.text}}}
        else:
            start = {"id": block.id, "type": "function", "function": {"name": block.name, "arguments": ""}}
            rest = {"function": {"arguments": block.arguments}}
            pieces = {"tool-call-start": {"tool_calls": start}, "tool-call-delta": {"tool_calls": rest}}
        sent += [{"type": kind, "index": index, "delta": {"message": piece}} for kind, piece in pieces.items()]
    tokens = {"input_tokens": usage.input + usage.cache_read, "output_tokens": usage.output}
    counts = {"tokens": tokens, "cached_tokens": usage.cache_read}
    sent.append({"type": "message-end", "delta": {"finish_reason": reason, "usage": counts}})
    body = "".join(form.format(each["type"], json.dumps(each, ensure_ascii=False)) for each in sent)
    return Response(body, headers={"content-type": "text/event-stream"})


def claude(*parts, **more):
    return events(*anthropic(parts, **more))


@pytest.mark.usefixtures("worker")
class TestThroughOpenAIsSdk(testing.HttpLlmSuite):
    plugin = "litellm-sdk"
    model, route = "lab/gpt-4o", {"vendor": "openai"}

    def config_for(self, url):
        return {"routes": {"lab": {"base_url": url, "api_key": self.api_key} | self.route}}


class TestAnthropic(TestThroughOpenAIsSdk):
    model, route = f"lab/{CLAUDE}", {"vendor": "anthropic", "compat": {"lacks": ["json_mode"]}}

    def encode(self, reply):
        return encode_reply("anthropic", reply)


class TestCohere(TestThroughOpenAIsSdk):
    model, route = f"lab/{COMMAND}", {"vendor": "cohere", "compat": SHIPPED["litellm-cohere"].get("compat", {})}

    def encode(self, reply):
        return cohere(reply.message.content, "MAX_TOKENS" if reply.finish == "length" else "COMPLETE", reply.usage)


async def test_each_shipped_route_sends_one_request_with_its_own_key_and_reads_the_reply(server, monkeypatch):
    for name, route in SHIPPED.items():
        monkeypatch.setenv(route["api_key_env"], f"key-of-{name}-0123456789")
    paths = {name: "/".join(route["base_url"].split("/")[3:]) for name, route in SHIPPED.items()}
    moved = {name: {"base_url": server.url.replace("v1", path)} for name, path in paths.items()}
    llm = llm_of(
        patch=["litellm-sdk", patch(json.dumps({"plugins": [{"id": "litellm-sdk", "config": {"routes": moved}}]}))]
    )

    for name, path in paths.items():
        server.received.clear()
        server.script(cohere([Text("Hello.")]) if name == "litellm-cohere" else "Hello.")
        reply = await llm.complete(Request(route=name, model="new", messages=[from_user("Hi.")], tools=[WEATHER]))

        [request] = server.received
        assert (reply.message.text, reply.usage.input, reply.usage.output) == ("Hello.", 10, 5), name
        assert request.path.lstrip("/").removesuffix("chat/completions").rstrip("/") == path
        assert b"Tell the weather." in request.content, name
        assert request.headers["authorization"] == f"Bearer key-of-{name}-0123456789"
        assert str(request.headers).count("key-of-") == 1 and "stainless" not in str(request.headers)
    assert server.connections == len(SHIPPED) and "litellm" not in sys.modules


@pytest.mark.parametrize("vendor", ["openai", "anthropic", "cohere", "gemini", "deepinfra"])
async def test_nothing_is_retried(server, vendor):
    for response in (Response("{}", 500), Response("{}", 429), Response("{}", 422), Response(drop=True)):
        server.received.clear()
        server.script(response)
        await error_of(server, vendor)
        assert len(server.received) == 1


async def test_a_route_with_no_key_sends_none(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-of-another-route")
    await ask(server, "openai", route={"api_key": None})
    assert "authorization" not in server.received[0].headers


async def test_the_key_goes_in_the_vendors_header_and_is_masked_in_its_error(server):
    server.script(Response(json.dumps({"error": {"message": f"Bad key {KEY}."}}), 401))
    error = await error_of(server, "anthropic", CLAUDE)
    assert [name for name, value in server.received[0].headers.items() if KEY in value] == ["x-api-key"]
    assert error.code == "AUTH" and KEY not in error.message and "came from the profile" in error.message


async def test_the_library_can_make_no_connection_of_its_own(server):
    """For this vendor, the library would call the server itself, with a client that blocks."""
    error = await error_of(server, "maritalk")
    assert "needs a connection of its own, to 127.0.0.1" in error.message and server.connections == 0


async def test_a_request_for_another_address_is_refused(server, monkeypatch):
    connect = process.connect

    @asynccontextmanager
    async def misdirected():
        async with connect() as (reader, writer):
            write = writer.write
            writer.write = lambda data: write(data.replace(server.url.encode(), other.url.encode()))
            yield reader, writer

    monkeypatch.setattr(process, "connect", misdirected)
    with ModelServer() as other:
        error = await error_of(server, "openai")
    assert "not to the route's base_url" in error.message and other.connections == server.connections == 0


async def test_an_unknown_vendor_is_named(server):
    assert 'no vendor of chat models named "coher"' in (await error_of(server, "coher")).message


@pytest.mark.parametrize(
    ("vendor", "model", "fields", "named"),
    [
        ("cohere", "m", {"thinking": "high"}, "reasoning_effort"),  # The library refuses this one.
        ("anthropic", CLAUDE, {"json_mode": True}, "leave out response_format"),  # It would drop these.
        ("anthropic_text", "m", {"tools": [WEATHER]}, "leave out the tools"),
        ("publicai", "m", {"messages": [from_user("Hi.", Image("image/png", PIXEL))]}, "leave out the image"),
    ],
)
async def test_nothing_is_dropped_in_silence(server, vendor, model, fields, named):
    error = await error_of(server, vendor, model, **fields)
    assert error.code == "UNSUPPORTED" and named in error.message and "drop_params" not in error.message
    assert not server.received


async def test_an_option_that_is_the_librarys_default_is_not_taken_for_a_dropped_one(server):
    server.script(claude("Hello."))
    await ask(server, "anthropic", CLAUDE)
    await ask(server, "anthropic", CLAUDE, thinking="off", max_tokens=server.received[0].json["max_tokens"])
    assert server.received[1].json == server.received[0].json


@pytest.mark.parametrize(
    ("vendor", "response", "code"),
    [
        ("cohere", cohere([Text("So")], "ERROR"), "SERVER"),
        ("openai", events({"choices": [{"delta": {"content": "So"}, "finish_reason": "error"}]}, done=True), "SERVER"),
        ("gemini", events({"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}), "BAD_CALL"),
        ("gemini", events(*[*google(["So"])][:-1]), "PROTOCOL"),
        ("anthropic", claude("So", stop="refusal"), "CONTENT_FILTER"),
        ("anthropic", events({"type": "error", "error": {"type": "rate_limit_error", "message": "No."}}), "RATE_LIMIT"),
        ("ollama_chat", lines({"model": "m", "message": {"content": "So"}, "done": False}), "PROTOCOL"),
    ],
)
async def test_a_reply_that_failed_is_no_answer(server, vendor, response, code):
    server.script(response)
    assert (await error_of(server, vendor)).code == code


async def test_a_reply_may_repeat_itself_and_have_no_usage(server):
    pieces = [{"choices": [{"delta": {"content": "0, 0"}}]}] * 150
    server.script(events(*pieces, {"choices": [{"delta": {}, "finish_reason": "stop"}]}, done=True))
    reply = await ask(server, "openai", "gpt-4o")
    assert reply.message.text == "0, 0" * 150 and (reply.usage.total, reply.usage.cost) == (0, None)


async def test_the_price_comes_from_the_table_and_counts_the_cache(server):
    start, *rest = anthropic(["Hello."], usage=Usage(60, 5, 40))
    start["message"]["usage"]["cache_creation_input_tokens"] = 30
    server.script(events(start, *rest))
    usage, entry = (await ask(server, "anthropic", CLAUDE)).usage, json.loads(TABLE.read_text())[CLAUDE]
    prices = "input_cost_per_token output_cost_per_token cache_read_input_token_cost cache_creation_input_token_cost"
    assert replace(usage, cost=None) == Usage(60, 5, 40, 30)
    assert usage.cost == pytest.approx(
        sum(n * entry[name] for n, name in zip((60, 5, 40, 30), prices.split(), strict=True))
    )


def test_limits_come_from_the_table_and_the_route_overrides_them(server):
    table = json.loads(TABLE.read_text())
    llm = llm_of(patch=["litellm-sdk", overlay(server, "cohere", models={"command-a*": {"max_tokens": 99}})])
    shipped, own = llm.model("litellm-cohere", COMMAND), llm.model("lab", COMMAND)
    assert shipped.context_window == own.context_window == table[COMMAND]["max_input_tokens"]
    assert (shipped.max_tokens, own.max_tokens) == (table[COMMAND]["max_output_tokens"], 99)
    name = next(name for name, entry in table.items() if name.startswith("deepinfra/") and entry.get("mode") == "chat")
    assert name.removeprefix("deepinfra/") in llm.models("litellm-deepinfra")

    name, entry = next(
        each
        for each in table.items()
        if each[1].get("litellm_provider") == "gemini" and "input_cost_per_token_above_200k_tokens" in each[1]
        if each[1]["mode"] == "chat"
    )
    cost = llm_of(patch=overlay(server, "gemini")).model("lab", name.removeprefix("gemini/")).cost
    assert cost.of(Usage(300_000)) == pytest.approx(300_000 * entry["input_cost_per_token_above_200k_tokens"])


def openai_responses(parts):
    """As on the real server, an item starts without its arguments, and the last event repeats every item."""
    *sent, last = responses(parts)
    last["response"]["output"] = [each["item"] for each in sent if each["type"].endswith("item.done")]
    for each in sent:
        if each["type"].endswith("item.added") and "arguments" in each["item"]:
            each["item"] = each["item"] | {"arguments": ""}
    return [*sent, last]


SIGNED = Thought("Let me look.", "U0lHTkVE"), Use("call_1", "glob", '{"pattern": "*"}')


@pytest.mark.parametrize(
    ("vendor", "model", "encode", "expected"),
    [
        ("anthropic", CLAUDE, anthropic, '{"type": "thinking", "thinking": "Let me look.", "signature": "U0lHTkVE"}'),
        ("gemini", "gemini-2.5-flash", google, '"thoughtSignature": "U0lHTkVE"'),
        ("openai", "responses/gpt-5-mini", openai_responses, '"encrypted_content": "U0lHTkVE"'),
    ],
)
async def test_a_signature_goes_back_only_to_the_model_that_made_it(server, vendor, model, encode, expected):
    server.script(events(*encode(SIGNED)), events(*encode(["Done."])))
    keywords = {"patch": overlay(server, vendor), "thinking": "low"}
    other = model.replace("haiku", "sonnet").replace("flash", "pro").replace("-mini", "-nano")
    result = await run(model=f"lab/{model}", **keywords)
    await run(model=f"lab/{model}", resume=result.session_id, **keywords)
    await run(model=f"lab/{other}", resume=result.session_id, **keywords)

    sent = [json.dumps(each.json) for each in server.received]
    assert [text.count(expected) for text in sent] == [0, 1, 1, 0] and "U0lHTkVE" not in sent[3]
    assert "litellm.v1" not in "".join(sent)


async def test_claudes_signature_is_left_out_once_the_history_has_changed(server):
    server.script(events(*anthropic(SIGNED)))
    reply = await ask(server, "anthropic", CLAUDE, tools=[WEATHER])
    rest = reply.message, Message("tool", (ToolResult("call_1", (Text("Sun."),)),))
    for first in ("Hi.", "A summary."):
        await ask(server, "anthropic", CLAUDE, tools=[WEATHER], messages=[from_user(first), *rest])
    assert [b"U0lHTkVE" in each.content for each in server.received] == [False, True, False]


@pytest.mark.parametrize("vendor", ["anthropic", "cohere", "gemini"])
async def test_a_tool_with_an_odd_schema_reaches_the_server(server, vendor):
    odd = {"type": "object", "properties": {"a[]": {"type": "array"}, "next": {"$ref": "#"}, "x": {"$ref": "#/none"}}}
    server.script(Response("{}", 503))
    assert (await error_of(server, vendor, tools=[WEATHER, ToolSpec("odd", "Is odd.", odd)])).code == "SERVER"
    assert b"Is odd." in server.received[0].content


async def test_a_schema_with_tools_is_asked_for_in_the_prompt(server):
    server.script(claude('{"sum": 5}'))
    await ask(server, "anthropic", CLAUDE, schema=SAMPLES["schema"], tools=[WEATHER])
    sent = server.received[0].json
    assert "sum" in str(sent["system"]) and [tool["name"] for tool in sent["tools"]] == ["weather"]


async def test_a_session_keeps_its_connection_and_its_commands_get_no_key(server, monkeypatch):
    for name in ("COHERE_API_KEY", "CO_API_KEY"):
        monkeypatch.setenv(name, f"{name}-0123456789abcdef")
    before = dict(os.environ)
    server.script(testing.calls("bash", command="env"), "Done.")
    await run(patch=["litellm-sdk", overlay(server, "openai")], model="lab/gpt-4o", approve="all")

    shown = server.received[1].json["messages"][-1]["content"]
    assert "PATH=" in shown and not any(word in shown for word in ("API_KEY", "LITELLM", "TIKTOKEN"))
    assert server.connections == 1 and dict(os.environ) == before


async def test_a_stored_key_is_used(box, server):
    moved = {"litellm-sdk.routes.litellm-cohere.base_url": server.url}
    box.write("../home/.seamline/auth.json", json.dumps({"litellm-cohere": {"api_key": KEY}})).chmod(0o600)
    server.script(cohere([Text("Hello.")], form="{1}\n"))  # Cohere may also send JSON lines.
    assert (await run(patch="litellm-sdk", set=moved, model=f"litellm-cohere/{COMMAND}")).text == "Hello."
    assert [each.headers["authorization"] for each in server.received] == [f"Bearer {KEY}"]


async def test_requests_at_once_keep_their_own_keys_and_a_cancelled_one_harms_none(server):
    with ModelServer() as endless:
        endless.script(ENDLESS)
        llm, has_begun = llm_of(patch=overlay(endless, "openai")), asyncio.Event()
        waiting = asyncio.create_task(llm.complete(HI, lambda _: has_begun.set()))
        await has_begun.wait()
        server.script(*["Hello."] * 20)
        llm, keys = llm_of(patch=overlay(server, "openai")), [f"{KEY}-{number}" for number in range(20)]
        asked = (replace(HI, messages=[from_user(key[-2:])], api_keys={"lab": key}) for key in keys)
        replies = asyncio.gather(*map(llm.complete, asked))
        waiting.cancel()
        assert {reply.message.text for reply in await replies} == {"Hello."} and waiting.cancelled()
    sent = {each.headers["authorization"]: each.json["messages"][0]["content"] for each in server.received}
    assert sent == {f"Bearer {key}": key[-2:] for key in keys}


async def test_a_worker_that_dies_fails_its_request_and_is_replaced(server):
    """This comes last of the tests that need the library, so that none waits for a second import."""
    server.script(ENDLESS)
    first = process._worker.process
    with pytest.raises(LlmError, match="has ended"):
        await llm_of(patch=overlay(server, "openai")).complete(HI, lambda _: first.kill())
    first.wait()
    async with process.connect():
        assert process._worker.process is not first and process._worker.process.poll() is None
    process._worker.stop()


def test_the_worker_ends_with_a_program_that_is_killed(box):
    script = """
import os, socket
from seamline_plugins.llm.litellm_sdk import process
process._hand_over(socket.socket(socket.AF_UNIX))
print(process._worker.process.pid, flush=True)
os._exit(0)
"""
    pid = int(box.run("-c", script, program=PYTHON).stdout)
    assert eventually(lambda: not is_alive(pid))


def test_reach_and_a_policy_know_each_vendor_and_start_nothing(box, monkeypatch):
    flags = "--patch", "litellm-sdk", "--model", f"litellm-cohere/{COMMAND}"
    powers = json.loads(box.run("reach", "--json", *flags).stdout)["powers"]
    gates = {(each["target"], each["where"]): each["gate"] for each in powers}
    assert gates["litellm-cohere", "at api.cohere.com"] == "unasked"
    assert gates["litellm-cerebras", "at api.cerebras.ai"] == "asks" and "unknown" not in gates.values()
    box.write("policy.yaml", "routes: [litellm-cerebras]")
    assert "does not allow" in box.run("--policy", "policy.yaml", *flags, "Hi.", status=2).stderr

    monkeypatch.setattr(process, "_Worker", None)
    monkeypatch.setattr(process, "_worker", None)
    assert llm_of(patch="litellm-sdk").resolve(COMMAND) == ("litellm-cohere", COMMAND)
    assert "litellm" not in sys.modules


def test_a_missing_extra_gives_the_command_that_installs_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "litellm", None)
    assert "seamline[litellm]" in str(problems(patch="litellm-sdk"))


@settings(max_examples=50)
@given(
    st.lists(st.text('a "\r\n\x85\u2028\u2029é🦩'), min_size=1, max_size=4),
    st.sampled_from(["data: {}\r\n\r\n", "{}\n"]),
    st.integers(1, 40),
)
def test_the_library_gets_each_event_whole_and_on_one_line(texts, form, size):
    body = "".join(form.format(json.dumps({"text": text}, ensure_ascii=False)) for text in texts).encode()

    async def read():
        async def pieces():
            for at in range(0, len(body), size):
                yield body[at : at + size]

        reply, passed = VendorReply(pieces(), "any"), ""
        while (data := await reply.read()) is not None:
            passed += data
        return passed.encode("latin-1").decode()

    passed = [line.removeprefix("data:") for line in asyncio.run(read()).splitlines() if line]
    assert [json.loads(line)["text"] for line in passed] == texts
