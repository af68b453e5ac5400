"""Shapes, delays and failures that a real server cannot be made to show on demand."""

import asyncio
import json
from pathlib import Path

import pytest

from rig.agent import play, scripted
from rig.box import PYTHON
from seamline.testing import calls
from seamline_plugins.lsp.stdio import project

SERVER = Path(__file__).with_name("fake_server.py")
HOVER, DEFINITION, REFERENCES = (f"textDocument/{name}" for name in ("hover", "definition", "references"))
OPENED = "textDocument/didOpen"


@pytest.fixture(autouse=True)
def source(box):
    box.write("a.odd", "one\ntwo\nthree\n")


def lsp(action, path="a.odd"):
    return calls("lsp", action=action, path=path, line=1, symbol="one" * (action != "symbols"))


def span(line):
    return {"start": {"line": line - 1, "character": 0}, "end": {"line": line - 1, "character": 1}}


def at(line, uri="ROOT/a.odd"):
    return {"uri": uri, "range": span(line)}


def hover_step(text):
    return {"result": {"contents": text}}


def progress(kind):
    return {"send": {"method": "$/progress", "params": {"token": 1, "value": {"kind": kind, "title": "Indexing"}}}}


def flags(script, **settings):
    command = [str(PYTHON), "-IS", str(SERVER), json.dumps(script), "../log"]
    server = {"command": command, "languages": {"odd": ["*.odd"]}, "settle": 0} | settings
    return {"patch": "lsp", "approve": "all", "set": {"lsp.servers.odd": server}}


async def answers(script, *replies, **settings):
    return [result.text for result in await play(*replies, **flags(script, **settings))]


def received(method=None):
    """With no method, the answers to its own requests."""
    lines = Path("../log").read_text().split("\n")[:-1] if Path("../log").exists() else []
    return [message for message in map(json.loads, lines) if message.get("method") == method]


async def test_every_shape_of_answer_is_understood():
    link = {"targetUri": "ROOT/%61.odd", "targetRange": span(1), "targetSelectionRange": span(3)}
    flat = [{"name": "b", "kind": 6, "location": at(2), "containerName": "A"}, {"name": "A", "location": at(1)}]
    script = {
        f"{DEFINITION}#1": [{"result": at(2)}],
        f"{DEFINITION}#2": [{"result": [link, link, at(7, "jdt://contents/List.class"), at(9), at(1, "ROOT/gone")]}],
        DEFINITION: [{"result": None}],
        f"{HOVER}#1": [hover_step(["plain", {"language": "c", "value": "int x"}])],
        f"{HOVER}#2": [hover_step({"kind": "plaintext", "value": "x" * 9000})],
        HOVER: [{"result": None}],
        "textDocument/documentSymbol": [{"result": flat}],
        "workspace/symbol": [{"result": [{"name": "A", "kind": 5, "location": {"uri": "ROOT/a.odd"}}]}],
    }
    search = calls("lsp", action="symbols", symbol="A")
    assert await answers(script, *[lsp("definition")] * 3, *[lsp("hover")] * 3, lsp("symbols"), search) == [
        "a.odd:2: two",
        "a.odd:3: three\njdt://contents/List.class:7:\na.odd:9:\ngone:1:",
        "No definition found.",
        "plain\n\n```c\nint x\n```",
        "x" * 7999 + "…",
        "The language server has nothing on this.",
        "a.odd:1: one  [symbol A]\na.odd:2: two  [method b in A]",
        "a.odd:1: one  [class A]",
    ]


async def test_many_results_and_long_lines_are_cut(box):
    box.write("b.odd", ("x" * 5000 + "\n") * 130)
    [text] = await answers({REFERENCES: [{"result": [at(n + 1, "ROOT/b.odd") for n in range(130)]}]}, lsp("references"))
    *lines, note = text.splitlines()
    assert lines[-1] == "b.odd:100: " + "x" * 199 + "…" and note == "[There are 30 more.]"


async def test_a_server_is_answered_and_shut_down_in_good_order():
    items = [{"section": "odd.depth"}, {"section": "odd.depth.no"}, {}]
    asks = [
        {"method": "workspace/configuration", "params": {"items": items}},
        {"method": "window/workDoneProgress/create", "params": {"token": 1}},
        {"method": "client/registerCapability", "params": {"registrations": []}},
        {"method": "workspace/applyEdit", "params": {}},
        {"method": "odd/unheardOf"},
    ]
    script = {
        HOVER: [{"print": "Welcome!\n"}, *({"send": ask | {"id": n}} for n, ask in enumerate(asks)), hover_step("hi")]
    }
    settings = {"odd": {"depth": 2}}
    assert await answers(script, lsp("hover"), settings=settings, options={"quick": True}) == ["hi"]
    configuration, created, registered, edit, unknown = received()
    assert configuration["result"] == [2, None, settings] and created["result"] is registered["result"] is None
    assert edit["result"]["applied"] is False and unknown["error"]["code"] == -32601
    [start] = received("initialize")
    assert start["params"]["processId"] is None and start["params"]["initializationOptions"] == {"quick": True}
    assert received("shutdown") and received("exit")


async def test_a_crash_is_reported_with_its_last_words_and_the_next_call_starts_afresh():
    script = {DEFINITION: [{"die": "x" * 9000 + "\x1b[2J panic with sesame-1234"}], REFERENCES: [{"result": [at(1)]}]}
    crash, after = await answers(script, lsp("definition"), lsp("references"), env={"KEY": "sesame-1234"})
    assert "exited with status 3" in crash and crash.endswith(r"\x1b[2J panic with <masked>") and len(crash) < 2500
    assert after == "a.odd:1: one" and len(received(OPENED)) == 2


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ({"initialize": [{"die": "no licence"}]}, "exited with status 3 as it started"),
        ({"initialize": [{"error": {"code": 1, "message": "no compiler"}}]}, "refused to start: no compiler"),
        ({HOVER: [{"print": "Content-Length: 999999999\r\n\r\n"}]}, "the limit is 64 MiB"),
        ({HOVER: [{"print": "Content-Length: 3\r\n\r\n{{{"}]}, "a message that cannot be used"),
        ({HOVER: [{"result": 7}]}, "does not fit the protocol"),
        ({HOVER: [{"error": {"code": -32603, "message": "out of cheese"}}]}, "failed: out of cheese"),
        ({}, "cannot do this"),
    ],
)
@pytest.mark.long
async def test_a_failure_is_put_into_words(script, complaint):
    [result] = await play(lsp("hover"), **flags(script))
    assert result.is_error and "The odd language server" in result.text and complaint in result.text


@pytest.mark.long
async def test_a_start_has_a_time_limit():
    [text] = await answers({"initialize": []}, lsp("hover"), start_timeout=0.2)
    assert "did not start in 0.2 s" in text


@pytest.mark.long
async def test_a_server_that_stays_silent_is_replaced():
    slow, stuck, after = await answers(
        {HOVER: [], DEFINITION: [{"result": at(1)}]}, lsp("hover"), lsp("hover"), lsp("definition"), timeout=0.5
    )
    assert "raise lsp.servers.odd.timeout" in slow and "stuck" in stuck and after == "a.odd:1: one"
    assert len(received("initialize")) == 2


async def test_cancelling_a_turn_cancels_the_request_and_keeps_the_server():
    harness, model = scripted(
        lsp("hover"), lsp("definition"), "done", **flags({HOVER: [], DEFINITION: [{"result": at(2)}]})
    )
    async with harness, harness.session() as conversation, asyncio.timeout(30):
        turn = asyncio.create_task(conversation.run("go"))
        while not received(HOVER):
            await asyncio.sleep(0.01)
        turn.cancel()
        await asyncio.wait([turn])
        await conversation.run("again")
    assert received("$/cancelRequest")[0]["params"] == {"id": received(HOVER)[0]["id"]}
    assert model.results[-1].text == "a.odd:2: two" and len(received("initialize")) == 1


async def test_what_is_answered_while_indexing_is_asked_again():
    script = {
        f"{REFERENCES}#1": [{"error": {"code": -32801, "message": "content modified"}}],
        f"{REFERENCES}#2": [{"result": [at(1)]}],  # Too soon after the start to be trusted.
        f"{REFERENCES}#3": [progress("begin"), {"result": [at(1)]}, {"sleep": 0.05}, progress("end")],
        REFERENCES: [{"result": [at(1), at(2)]}],
    }
    assert await answers(script, lsp("references")) == ["a.odd:1: one\na.odd:2: two"]


async def test_a_push_for_an_old_version_or_a_closed_file_is_not_the_answer():
    script = {
        "textDocument/didClose": [{"publish": []}],
        f"{OPENED}#1": [],
        OPENED: [
            {"publish": ["old"], "version": -1},
            {"publish": []},
            {"sleep": 0.05},
            {"publish": ["new"], "version": 0},
        ],
    }
    assert await answers(script, lsp("diagnostics")) == ["a.odd:1: one  [error: new]"]


@pytest.mark.long
async def test_pushes_that_come_in_stages_are_waited_for():
    script = {f"{OPENED}#2": [{"publish": []}, {"sleep": 0.05}, {"publish": ["late"]}]}
    assert await answers(script, lsp("diagnostics"), settle=1) == ["a.odd:1: one  [error: late]"]


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ({"textDocument/didClose": [{"publish": []}]}, "nothing is known yet"),
        ({f"{OPENED}#2": [progress("begin"), {"publish": []}]}, "It is busy: Indexing"),
        ({f"{OPENED}#2": [{"die": "oops"}]}, "exited with status 3"),
    ],
)
@pytest.mark.long
async def test_no_answer_is_never_shown_as_no_problems(script, reason):
    [result] = await play(lsp("diagnostics"), **flags(script, timeout=0.5))
    assert result.is_error and reason in result.text


async def test_the_typescript_server_is_asked_since_it_pushes_too_soon():
    mistake = {"start": {"line": 2, "offset": 1}, "text": "Not a string.", "code": 2322, "category": "error"}
    script = {
        "initialize": [
            {"result": {"capabilities": {"executeCommandProvider": {"commands": ["typescript.tsserverRequest"]}}}}
        ],
        OPENED: [{"publish": []}],
        "workspace/executeCommand#1": [{"result": {"body": []}}],
        "workspace/executeCommand#2": [{"result": {"body": [mistake]}}],
    }
    assert await answers(script, lsp("diagnostics")) == ["a.odd:2: two  [error 2322: Not a string.]"]


async def test_a_server_that_watches_no_files_is_sent_what_changed_or_started_again(box):
    box.write("b.odd", "old")
    hover, rules = lsp("hover"), flags({HOVER: [hover_step("hi")]}, restart_on=["conf/*.ini"])
    rules["set"]["approvals.deny.read"] = ["denied.odd"]
    changes = ["echo new > b.odd; echo secret > denied.odd", "rm b.odd", "mkdir conf; touch conf/x.ini", "touch x.ini"]
    await play(hover, *(step for change in changes for step in (calls("bash", command=change), hover)), **rules)
    texts = {message["params"]["textDocument"]["text"] for message in received(OPENED)}
    assert texts == {"one\ntwo\nthree\n", "new\n"} and len(received("initialize")) == 3


async def test_only_so_many_files_stay_open(box):
    names = [box.write(f"{n}.odd", "one").name for n in range(22)]
    await answers({HOVER: [hover_step("hi")]}, *(lsp("hover", name) for name in names))
    closed = [message["params"]["textDocument"]["uri"] for message in received("textDocument/didClose")]
    assert [uri.rpartition("/")[2] for uri in closed] == ["0.odd", "1.odd"]


async def test_a_project_too_large_to_follow_or_with_no_root_is_refused(monkeypatch):
    monkeypatch.setattr(project, "MAX_FILES", 0)
    assert 'a smaller "root"' in (await answers({}, lsp("hover")))[0]
    assert "Check lsp.servers.odd.root" in (await answers({}, lsp("hover"), root="gone"))[0]
