import json
import sys
from urllib.parse import urlsplit

import pytest

from rig.agent import patch
from rig.box import parse_lines
from rig.command import command
from rig.mcp import fake_server, tool, with_servers
from rig.server import fails, json_reply


def findings(*flags, status):
    ran = command("doctor", "--json", *flags)
    assert ran.status == status, ran.stdout
    return [f"{each['status']} {each['row']}: {each['text']} → {each['fix']}" for each in parse_lines(ran.stdout)]


def has(lines, start, *parts):
    return any(line.startswith(start) and all(part in line for part in parts) for line in lines)


@pytest.mark.needs("bash")
def test_a_healthy_profile_asks_no_model_and_stores_nothing(box, model):
    model.pages["/v1/models"] = json_reply({"data": [{"id": "test-model"}]})
    out = box.run("doctor", *model.flags).stdout
    assert "the server of adhoc answers" in out and "✓ shell" in out and out.endswith("All is well.\n")
    assert not model.requests and not (box.home / ".seamline").exists()


def test_each_thing_that_is_missing_has_its_fix_all_at_once(box, monkeypatch):
    monkeypatch.setenv("PATH", str(box.work))
    monkeypatch.setenv("SEAMLINE_HOME", str(box.write("a-file", "")))
    monkeypatch.setitem(sys.modules, "botocore", None)
    found = findings("--patch", "bedrock", "--patch", with_servers(s={"command": "absent", "required": True}), status=2)
    assert has(found, "problem profile", "seamline[bedrock]", "→ Run: ", "plugins install")
    assert has(found, "problem shell", "bash does not run", "→ Install")
    assert has(found, "problem sessions", "SEAMLINE_HOME")
    assert has(found, "problem agent-loop", "→ Set OPENAI_API_KEY")
    assert has(found, "problem mcp-client", "Install absent")


@pytest.mark.parametrize(
    ("page", "status", "said"),
    [
        (fails(401, "Incorrect API key"), 1, "→ Give it another credential: seamline auth login lab"),
        (fails(404, "no"), 0, "only a run can tell"),
        (json_reply({"data": [{"id": "other"}]}), 0, 'does not list "m"'),
        (None, 1, "Check that the server runs there"),
    ],
)
def test_the_models_server_is_tried_with_its_key(model, page, status, said):
    model.pages["/v1/models"] = page
    route = {"base_url": model.url if page else "http://127.0.0.1:1/v1", "api_key": "sk-secret"}
    found = findings("--set", f"openai-chat.routes.lab={json.dumps(route)}", "--model", "lab/m", status=status)
    assert (
        has(found, "", said) and has(found, "ok agent-loop", "credential in the profile") and not has(found, "", "sk-s")
    )
    assert not page or model.received[0].headers["authorization"] == "Bearer sk-secret"


def test_it_shows_what_each_mcp_server_brings_and_what_that_costs():
    many = [*(tool(f"t{n}") for n in range(200)), tool("bad", 7)]
    servers = with_servers(
        few=fake_server(include=["echo"]), many=fake_server({"pages": [many]}), dead={"command": "false"}
    )
    found = findings("--patch", servers, "--patch", "mock", status=1)
    assert has(found, "ok mcp-client: few: 1 tool, about 5 tokens", "6 filtered out")
    assert has(found, "warning mcp-client: many: 200 tools, about 1,200 tokens", "mcp-client.servers.many.include")
    assert has(found, "ok mcp-client: 201 tools", "few__echo:5 many__t0:6")
    assert has(found, "warning start", '"bad"') and sum('"dead"' in line for line in found) == 1


def test_the_mcp_server_needs_no_model():
    assert has(findings("--profile", "mcp-server", status=0), "ok mcp-server", "6 tools over stdio")


def test_a_wrong_profile_starts_nothing():
    found = findings("--set", "agent-loop.modle=x", status=2)
    assert has(found, "problem profile", 'Did you mean "model"?') and not has(found, "ok")


def test_a_plugins_check_is_shown_and_one_that_raises_hides_no_other(box):
    source = """
        from seamline import Finding, hookimpl

        @hookimpl
        def apply(ctx):
            @ctx.doctor
            async def examine(session):
                yield Finding("warning", "low on \\x1b[2Jink", "Buy ink.")
                raise OSError("jammed")
    """
    box.write("mine.py", source)
    status, out = command("doctor", "--patch", "mock", "--patch", patch("plugins: [{id: mine, name: ./mine.py}]"))
    assert "low on \\x1b[2Jink\n" in out and "→ Buy ink." in out and "OSError: jammed" in out and "✓ sessions" in out
    assert status == 1 and out.endswith("1 problem, 1 warning.\n")


def test_what_a_run_would_fail_on_at_once_is_found(model):
    assert has(findings("--patch", "mock", "--thinking", "low", status=1), "problem agent-loop", "cannot take thinking")
    taken = "--set", "mcp-server.transport=http", "--set", f"mcp-server.port={urlsplit(model.url).port}"
    assert has(findings("--profile", "mcp-server", *taken, status=1), "problem mcp-server: cannot listen")


def test_a_store_with_no_check_is_tried_and_a_bad_ending_loses_no_finding(box):
    source = """
        from contextlib import asynccontextmanager
        from seamline import hookimpl

        inject = ["sessions"]

        class Store:
            create = open = read = print

            async def summaries(self):
                raise OSError("no database")
                yield

        @hookimpl
        def apply(ctx):
            ctx.sessions.register(["own"], Store())

            @ctx.lifespan
            @asynccontextmanager
            async def life():
                yield
                raise OSError("cannot close")
    """
    box.write("store.py", source)
    found = findings("--patch", "mock", "--patch", patch("plugins: [{id: sessions, name: ./store.py}]"), status=1)
    assert has(found, "problem sessions", "no database") and has(found, "problem profile", "cannot close")
