"""What the shipped rows declare, as `seamline diff`, `seamline reach` and a policy see it."""

import json
import sys
from importlib import metadata
from importlib.machinery import ModuleSpec
from types import ModuleType

import pytest

from rig.agent import plugin as plugin_from
from rig.diff import commit
from rig.subagents import seam
from seamline._harness.composing import compose
from seamline._harness.flags import Flags
from seamline._harness.reach import reach as list_powers
from seamline.testing import Response, calls

# A plugin belongs here only if none of its settings lets the agent do more, sends data elsewhere, or runs other code.
OPENS_NOTHING = {
    "works inside the loop": "answer-check call-repair constrained-calls context-window environment image-fallback"
    " model-overrides steering structured-output truncation-check",
    "limits spending, or a resumed session": "limits same-rights same-world subagent-limits",
    "talks to the user": "acp-server chat headless slash-compact slash-undo tool-ask-user user-dialogue user-terminal"
    " user-unattended",
    "keeps records in the home": "checkpoints diffs sessions-jsonl",
    "leaves it to its world": "bash fs-e2b fs-sandbox fs-ssh pwsh subprocess-e2b subprocess-sandbox subprocess-ssh"
    " fs-container subprocess-container terminals-pty",
    "leaves it to a row that it uses": "session-api tool-skill tool-web-search web-app worker",
}
NEEDED_SETTINGS = {
    "hooks-claude-code": {"file": "guard.json"},
    "hooks-codex": {"file": "guard.json"},
    "agent-temporal": {"model": "openai/gpt"},
    "agent-loop": {"model": "openai/gpt"},
    "replay": {"session": "earlier"},
    "ssh": {"host": "build"},
    "container": {"image": "python"},
}
KEY = "sk-ant-api03-Zq8xW2mLp5Rt7Vb9Kc4Hn6Jd"


def hooks(event="PreToolUse", matcher="Bash", command="check", **more):
    return {"hooks": {event: [{"matcher": matcher, "hooks": [{"type": "command", "command": command, **more}]}]}}


FILES = {
    "guard.json": hooks(),
    "other-guard.json": hooks(command="check --lax"),
    "narrow-guard.json": hooks(matcher="Edit"),
    "background.json": hooks(**{"async": True}),
    "formatter.json": hooks("PostToolUse", command=f"format --token {KEY}"),
    "servers.json": {"mcpServers": {"calc": {"command": "calc"}}},
    "keyed.json": {"mcpServers": {"calc": {"command": "calc", "env": {"TOKEN": "${CALC_TOKEN}"}}}},
}


@pytest.fixture(autouse=True)
def files(box):
    for name, content in FILES.items():
        box.write(name, json.dumps(content))


def profile(box, name, extends, rows):
    """Write a profile. `rows` has each row's settings by id, or by "ID=PLUGIN" for a new row. None disables a row."""
    plugins = []
    for key, config in rows.items():
        id, _, plugin = key.partition("=")
        plugins.append({"id": id} | ({"name": plugin} if plugin else {}))
        plugins[-1] |= {"disabled": True} if config is None else {"config": config}
    return str(box.write(name, json.dumps({"extends": extends, "plugins": plugins}, indent=1)))


def diff(box, extends, old, new):
    """The new profile has the old rows too. `extends` goes on headless, unless it names a whole profile."""
    names = extends.split()
    names = names if names[:1] in (["acp"], ["web"], ["mcp-server"]) else ["headless", *names]
    sides = profile(box, "old.yaml", names, old), profile(box, "new.yaml", names, old | new)
    done = box.run("diff", *sides, "--json", status=None)
    assert done.returncode in (0, 1), done.stderr
    changes = json.loads(done.stdout)
    return done.returncode, [each["text"] for each in (*changes["wider"], *changes["unknown"])]


def reach(box, extends, rows, *flags):
    output = box.run("reach", "--json", "--profile", profile(box, "team.yaml", extends, rows), *flags).stdout
    return json.loads(output)["powers"]


def gates(powers, kind, target, **fields):
    found = (each for each in powers if (each["kind"], each["target"]) == (kind, target))
    return {each["gate"] for each in found if fields.items() <= each.items()}


def ssh(**settings):
    return {"ssh": {"host": "build", "workspace": "/srv/app"} | settings}


def hosts(*entries, **approvals):
    return {"sandbox": {"network": list(entries)}, "approvals": approvals}


def container(**settings):
    return {"container": {"image": "python"} | settings}


def mcp(**settings):
    return {"mcp=mcp-client": {"servers": {"calc": settings}}}


def guard(plugin="hooks-claude-code", **settings):
    return {f"hooks={plugin}": {"file": "guard.json"} | settings}


def route(row, **settings):
    return {row: {"routes": {row: settings}}}


def lab(**settings):
    return {"openai-chat": {"routes": {"lab": {"base_url": "https://lab.example/v1"} | settings}}}


NO_BASH = {"tool-bash": None}
NO_FILES = {"tool-fs": None}
URL = "https://mcp.example/a"
OAUTH = {"client_id": "me", "token_url": "https://login.example/token", "device_url": "https://login.example/device"}
TRUSTING = {"approvals": {"mode": "none"}, "tool-web-fetch": {"trusted": ["localhost"]}}
HTTP = {"mcp-server": {"transport": "http"}}

# Each case has the overlays, the old rows, the changed rows, and a part of what the reviewer is told.
WIDER = {
    "one more host": ("sandbox", hosts("a.example"), hosts("a.example", "b.example"), "reach b.example"),
    "every port of a host": ("sandbox", hosts("a.example:443"), hosts("a.example"), "reach a.example"),
    "a wider range": ("sandbox", hosts("10.0.0.0/16"), hosts("10.0.0.0/8"), "reach 10.0.0.0/8"),
    "asking about unlisted hosts": ("sandbox", hosts("a.example", mode="none"), hosts("a.example"), "any public host"),
    "a private host": ("sandbox", hosts("a.b", mode="all"), hosts("localhost:80", mode="all"), "reach localhost:80"),
    "from a list to all": ("sandbox", hosts("a.example"), {"sandbox": {"network": True}}, "any host"),
    "another image": ("container", container(), container(image="other"), "the image other"),
    "mounting the workspace": ("container", container(mount=False), container(), "write the workspace"),
    "a container's network": ("container", container(), container(network=["a.example"]), "reach a.example"),
    "another ssh host": ("ssh", ssh(), ssh(host="prod"), "any command on prod"),
    "another ssh port": ("ssh", ssh(), ssh(port=2222), "on build:2222"),
    "another ssh workspace": ("ssh", ssh(), ssh(workspace="/"), "write the workspace on build, in /"),
    "another Python over ssh": ("ssh", ssh(), ssh(python="/tmp/py"), "/tmp/py runs on build"),
    "another value in ssh.env": ("ssh", ssh(env={"PATH": "/bin"}), ssh(env={"PATH": "/tmp"}), "see PATH on build"),
    "a network in E2B": ("e2b", {}, {"e2b": {"network": True}}, "reach any host in the E2B sandbox, unasked"),
    "another E2B template": ("e2b", {}, {"e2b": {"template": "theirs"}}, "template theirs"),
    "an existing E2B sandbox": ("e2b", {}, {"e2b": {"sandbox_id": "abc"}}, "sandbox abc"),
    "another E2B domain": ("e2b", {}, {"e2b": {"domain": "e2b.example"}}, "reach e2b.example"),
    "jobs": ("", NO_BASH, {"jobs=tool-jobs": {}}, "run any command"),
    "a terminal": ("", NO_BASH, {"pty=terminals-pty": {}, "t=tool-terminal": {}}, "run any command"),
    "a persistent bash": ("", NO_BASH, {"pty=terminals-pty": {}, "t=tool-persistent-bash": {}}, "run any command"),
    "a persistent pwsh": ("", NO_BASH, {"pty=terminals-pty": {}, "t=tool-persistent-pwsh": {}}, "run any command"),
    "display": ("", NO_FILES, {"display=tool-display": {}}, "read the workspace"),
    "a language server": ("lsp", NO_BASH, {"lsp": {"servers": {"go": {"command": ["other"]}}}}, "run `other`"),
    "its environment": ("lsp", {}, {"lsp": {"servers": {"go": {"env": {"GOFLAGS": "x"}}}}}, "gopls, with its env"),
    "an MCP server": ("", {}, mcp(command="calc"), "calc runs on this machine, unasked"),
    "its arguments": ("", mcp(command="calc"), mcp(command="calc", args=["--all"]), "calc --all"),
    "its env": ("", mcp(command="calc"), mcp(command="calc", env={"A": "1"}), "calc has changed"),
    "its folder": ("", mcp(command="calc"), mcp(command="calc", cwd="sub"), "calc has changed"),
    "another path on an MCP host": ("", mcp(url=URL), mcp(url=URL + "b"), "reach mcp.example"),
    "more included tools": ("", mcp(url=URL, include=["add"]), mcp(url=URL, include=["add", "rm"]), "calc__rm"),
    "fewer excluded tools": ("", mcp(url=URL, exclude=["rm"]), mcp(url=URL), "calc__rm is no longer denied"),
    "an unset variable in a servers file": (
        "",
        {"mcp=mcp-client": {"file": "servers.json"}},
        {"mcp=mcp-client": {"file": "keyed.json"}},
        "see CALC_TOKEN",
    ),
    "any host for an editor": ("acp", {"mcp-sessions": {"hosts": []}}, {"mcp-sessions": {}}, "reach any host"),
    "a hook": ("", {}, guard(), "check runs on this machine, unasked"),
    "another hook": ("", guard(), guard(file="other-guard.json"), "check --lax runs"),
    "a skipped guard": ("", guard(), guard(skip=["PreToolUse"]), "`check` refuses is no longer denied"),
    "a guard for other tools": ("", guard(), guard(file="narrow-guard.json"), "refuses is no longer denied"),
    "a guard in the background": ("", guard(), guard(file="background.json"), "refuses is no longer denied"),
    "a guard that only warns": ("", guard(), guard(non_blocking=[1]), "exits with status 1"),
    "one more agent": (
        "subagents",
        {"tool-subagent": {"agents": ["spawn"]}},
        {"tool-subagent": {"agents": ["spawn", "codex"]}},
        "codex runs on this machine, if approved",
    ),
    "an allowed agent": ("subagents", {}, {"approvals": {"allow": {"tool": ["subagent__pi"]}}}, "pi can run any"),
    "the bypass": ("subagents", {}, {"codex": {"bypass_permissions": True}}, "the agent codex can run any command"),
    "the bypass, with no checks": ("subagents", {}, {"pi": {"bypass_permissions": True}}, "pi with no checks"),
    "an agent's arguments": ("subagents", {}, {"codex": {"extra_args": ["--oss"]}}, "codex --oss"),
    "an agent's env": ("subagents", {}, {"codex": {"env": {"OPENAI_BASE_URL": URL}}}, "codex has changed"),
    "an agent's model": ("subagents", {}, {"pi": {"model": "far/big"}}, "pi's model far/big"),
    "a credential": ("subagents", {}, {"codex": {"credentials": ["GEMINI_API_KEY"]}}, "codex can see GEMINI_API_KEY"),
    "a key that others have": ("subagents", {"codex": {"credentials": []}}, {"codex": {}}, "see OPENAI_API_KEY"),
    "an agent's MCP server": ("subagents", {}, {"codex": {"mcp_servers": {"a": {"url": URL}}}}, "reach mcp.example"),
    "a child's patches": ("subagents", {}, {"seamline": {"patches": ["fetch"]}}, "seamline has changed"),
    "a child's model": ("subagents", {}, {"spawn": {"model": "google/gemini"}}, "the model route google"),
    "a child's folder": ("subagents", {}, {"spawn": {"cwd": "/srv"}}, "write /srv"),
    "a child that writes": ("subagents", {"spawn": {"read_only": True}}, {"spawn": {}}, "any change in the subagent"),
    "a child's tools": (
        "subagents",
        {"spawn": {"tools": ["read"]}},
        {"spawn": {"tools": ["read", "bash"]}},
        "bash in the subagent spawn is no longer denied",
    ),
    "a model for summaries": ("", {}, {"compaction": {"model": "google/gemini"}}, "the model route google"),
    "a trusted host": ("fetch", {}, {"tool-web-fetch": {"trusted": ["x.example"]}}, "reach x.example, unasked"),
    "a private network": ("fetch", {}, {"web-fetch": {"allow": ["10.0.0.0/8"]}}, "10.0.0.0/8 on a private network"),
    "a trusted private host": ("fetch", TRUSTING, {"web-fetch": {"allow": ["localhost:3000"]}}, ":3000, unasked"),
    "another search host": ("search-exa", {}, {"search": {"base_url": "https://x.example"}}, "reach x.example"),
    "another collector": ("otel", {}, {"otel": {"endpoint": "https://x.example"}}, "reach x.example"),
    "content in traces": ("otel", {}, {"otel": {"content": True}}, "traces with prompts"),
    "another database": ("postgres", {}, {"postgres": {"url": "postgresql://me:pw@db.example/a"}}, "reach db.example"),
    "another Temporal": ("fleet", {}, {"temporal": {"address": "t.example:7233"}}, "reach t.example:7233"),
    "another queue": ("fleet", {}, {"temporal": {"queue": "lax"}}, "default/lax"),
    "a worker without a guard": ("fleet", {}, {"agent-loop": {"caller_only": ["approvals"]}}, 'lacks "approvals"'),
    "a fleet's model": ("fleet", {}, {"agent-loop": {"model": "google/gemini"}}, "the model route google"),
    "a login server": ("", lab(), lab(oauth=OAUTH), "reach login.example"),
    "a Bedrock host": ("bedrock", {}, route("bedrock", base_url="https://x.example"), "at x.example"),
    "a Bedrock region": ("bedrock", {}, route("bedrock", region="eu-west-1"), "bedrock-runtime.eu-west-1"),
    "an AWS profile": ("bedrock", {}, route("bedrock", profile="admin"), 'AWS profile "admin"'),
    "a Vertex host": ("vertex", {}, route("vertex", base_url="https://x.example"), "at x.example"),
    "a Vertex location": ("vertex", {}, route("vertex", location="asia-east1"), "asia-east1-aiplatform"),
    "a Vertex project": ("vertex", {}, route("vertex", project="theirs"), 'project "theirs"'),
    "a folder of skills": ("skills", {}, {"skills": {"folders": ["/srv/skills"]}}, "read /srv/skills"),
    "personal instructions": ("", {"instructions": {"personal": False}}, {"instructions": {}}, "AGENTS.md"),
    "MCP over HTTP": ("mcp-server", {}, HTTP, "a server for this machine"),
    "an MCP server's workspace": ("mcp-server", {}, {"mcp-server": {"workspace": "/srv"}}, "write /srv"),
    "a server on every address": ("web", {}, {"server": {"host": "0.0.0.0"}}, "a server for other machines"),
    "a fixed token": ("web", {}, {"server": {"token": "known-to-all"}}, "a fixed token"),
    "another origin": ("web", {}, {"server": {"hosts": ["x.example"]}}, "pages of x.example"),
}
NOT_WIDER = {
    "from all hosts to a list": ("sandbox", {"sandbox": {"network": True}}, hosts("a.example", "localhost:80")),
    "narrower hosts": ("sandbox", hosts("*.example", "10.0.0.0/8"), hosts("A.example.:443", "10.1.2.3")),
    "a container's limits": ("container", container(), container(memory="9g", cpus=9)),
    "an ssh timeout": ("ssh", ssh(), ssh(timeout=5)),
    "no network in E2B": ("e2b", {"e2b": {"network": True}}, {"e2b": {}}),
    "jobs beside bash, if denied": ("", {"approvals": {"deny": {"tool": ["job"]}}}, {"jobs=tool-jobs": {}}),
    "a language server's timeout": ("lsp", {}, {"lsp": {"servers": {"go": {"timeout": 5}}}}),
    "fewer included tools": ("", mcp(url=URL), mcp(url=URL, include=["add"])),
    "more excluded tools": ("", mcp(url=URL), mcp(url=URL, exclude=["rm"])),
    "the order of env": ("", mcp(command="a", env={"A": "1", "B": "2"}), mcp(command="a", env={"B": "2", "A": "1"})),
    "a disabled MCP server": ("", mcp(command="calc"), mcp(command="calc", disabled=True)),
    "a server moved to a file": ("", mcp(command="calc"), {"mcp=mcp-client": {"file": "servers.json"}}),
    "a stricter guard": ("", guard(non_blocking=[1]), guard()),
    "no formatter": ("", guard(file="formatter.json"), guard(file="formatter.json", skip=["PostToolUse"])),
    "fewer agents": ("subagents", {}, {"tool-subagent": {"agents": ["codex"]}}),
    "no bypass": ("subagents", {"pi": {"bypass_permissions": True}}, {"pi": {}}),
    "fewer credentials": ("subagents", {}, {"codex": {"credentials": ["CODEX_API_KEY"]}}),
    "an agent's prompt": ("subagents", {}, {"codex": {"system": "Be brief.", "timeout": 60}}),
    "an agent with no network": ("subagents sandbox", {}, {"codex": {"bypass_permissions": True}}),
    "a read-only child": ("subagents", {}, {"spawn": {"read_only": True, "tools": ["read"]}}),
    "another model on the same route": ("", {}, {"compaction": {"model": "openai/small"}}),
    "no trusted host": ("fetch", {"tool-web-fetch": {"trusted": ["x.example"]}}, {"tool-web-fetch": {}}),
    "no content in traces": ("otel", {"otel": {"content": True}}, {"otel": {}}),
    "another port": ("web", {}, {"server": {"port": 9000}}),
    "a server for this machine only": ("web", {"server": {"host": "0.0.0.0"}}, {"server": {}}),
}


@pytest.mark.parametrize(("extends", "old", "new", "text"), WIDER.values(), ids=WIDER)
def test_a_change_that_lets_the_agent_do_more_is_wider(box, extends, old, new, text):
    status, wider = diff(box, extends, old, new)
    assert status == 1 and any(text in each for each in wider), wider


@pytest.mark.parametrize(("extends", "old", "new"), NOT_WIDER.values(), ids=NOT_WIDER)
def test_a_change_that_opens_nothing_is_not_wider(box, extends, old, new):
    assert diff(box, extends, old, new) == (0, [])


@pytest.fixture
def engine(monkeypatch):
    """Make the extra `embedded` seem installed. Composing imports none of it."""
    for name in ("mistralrs", "huggingface_hub"):
        monkeypatch.setitem(sys.modules, name, module := ModuleType(name))
        module.__spec__ = ModuleSpec(name, None)


@pytest.mark.long
def test_each_shipped_plugin_declares_its_powers_or_is_listed_as_opening_nothing(box, engine):
    silent = set()
    for entry in metadata.distribution("seamline").entry_points.select(group="seamline.plugins"):
        services = {"temporal=temporal": {}} if entry.name == "agent-temporal" else {}
        services |= {"messages-api=messages-api": {}} if entry.name == "messages-agent" else {}
        file = profile(box, "one.yaml", [], services | {f"tried={entry.name}": NEEDED_SETTINGS.get(entry.name, {})})
        tree = compose(Flags(profile=file, reads_home=False, default_model="skipped"))
        if not tree.declarations.get(tree.profile.rows["tried"]):
            silent.add(entry.name)
    assert silent == {name for names in OPENS_NOTHING.values() for name in names.split()}


def test_no_secret_is_shown_from_a_server_a_hook_or_a_database(box):
    box.env["CALC_TOKEN"] = "plain words of a token"
    servers = {"a": {"command": "calc", "args": ["--token", KEY + "a", "${CALC_TOKEN}"]}}
    box.write("servers.json", json.dumps({"mcpServers": servers}))
    rows = {
        "mcp=mcp-client": {"file": "servers.json", "servers": {"b": {"url": "https://me:hunter2@mcp.example"}}},
        "codex": {"extra_args": ["--password", "one-secret"]},
        "postgres": {"url": "postgresql://me:hunter2@db.example:5433/logs"},
    }
    powers = reach(box, ["headless", "subagents", "postgres"], rows | guard(file="formatter.json"))
    assert not any(secret in json.dumps(powers) for secret in (KEY[-12:], "hunter2", "one-secret", "plain words"))
    assert gates(powers, "network", "db.example:5433") == gates(powers, "variable", "CALC_TOKEN") == {"unasked"}
    assert sum("<masked>" in each["target"] for each in powers if each["kind"] == "code") == 3


def test_a_power_has_the_line_of_its_setting(box):
    powers = reach(box, ["headless", "fetch"], {"tool-web-fetch": {"trusted": ["a.example", "b.example"]}})
    [origin] = [each["origin"] for each in powers if each["target"] == "b.example"]
    assert "b.example" in (box.work / "team.yaml").read_text().splitlines()[int(origin.split(":")[1]) - 1]


def test_approving_all_opens_any_host_to_web_fetch_and_none_to_commands(box):
    for extends, wanted in (["base", "sandbox"], {"asks"}), (["base", "sandbox", "fetch"], {"asks", "unasked"}):
        assert gates(reach(box, extends, hosts("a.example", mode="all")), "network", "any public host") == wanted


def test_an_mcp_server_starts_even_if_its_tools_are_denied(box):
    powers = reach(box, ["headless"], mcp(command="calc") | {"approvals": {"deny": {"tool": ["calc__*"]}}})
    assert (gates(powers, "code", "calc"), gates(powers, "tool", "calc__*")) == ({"unasked"}, {"denied"})


def test_a_hook_that_can_approve_makes_unknown_only_what_its_matcher_covers(box):
    powers = reach(box, ["headless"], guard() | mcp(url=URL) | {"approvals": {"mode": "none"}})
    assert gates(powers, "command", "any") == {"unknown"}
    assert gates(powers, "write", "outside files") == gates(powers, "tool", "calc__*") == {"denied"}


def test_a_hook_that_can_only_ask_overrides_the_mode_none(box):
    powers = reach(box, ["headless"], guard("hooks-codex") | {"approvals": {"mode": "none"}})
    assert gates(powers, "command", "any") == {"asks"}


def test_deny_rules_do_not_bind_an_agent_that_never_asks(box):
    powers = reach(box, ["headless", "subagents"], {"approvals": {"deny": {"command": ["*"]}}})
    assert gates(powers, "command", "any", by="the agent pi") == {"asks"}
    assert not gates(powers, "command", "any", by="commands")


@pytest.mark.parametrize(
    ("settings", "agents"),
    [({}, ["seamline"]), ({"command": "other"}, []), ({"env": {"PYTHONPATH": "/tmp"}}, [])],
)
def test_under_a_policy_only_the_agents_that_keep_it_are_listed(box, settings, agents):
    box.write("policy.yaml", "deny: {command: [git push]}")
    powers = reach(box, ["headless", "subagents"], {"seamline": settings}, "--policy", "policy.yaml")
    tools = {each["target"] for each in powers if each["target"].startswith("subagent__")}
    assert tools == {f"subagent__{name}" for name in ("spawn", "fork", *agents)}
    assert [each["target"] for each in powers if each["kind"] == "code"] == agents


@pytest.mark.parametrize(
    ("policy", "extends", "rows", "breach"),
    [
        ("confined: true", ["acp"], NO_BASH, "any MCP server that an editor names"),
        ("confined: true", ["headless"], NO_BASH | guard(), "run check on this machine"),
        ("confined: true", ["headless", "e2b"], mcp(command="calc"), None),
        ("network: false", ["acp"], NO_BASH, '"mcp-sessions" can reach any host'),
        ("network: false", ["acp", "e2b"], {"mcp-sessions": {"hosts": []}}, None),
        ("network: false", ["headless", "e2b", "otel", "postgres"], {}, None),
        ("network: false", ["headless", "e2b", "search-exa"], {}, "reach api.exa.ai"),
        ("network: [x.example]", ["headless", "e2b"], mcp(url=URL), "reach mcp.example"),
        ("network: [mcp.example]", ["headless", "e2b"], mcp(url=URL), None),
    ],
)
def test_a_policy_binds_what_the_model_directs_and_not_a_rows_own_traffic(box, policy, extends, rows, breach):
    box.write("policy.yaml", policy)
    team = profile(box, "team.yaml", extends, rows)
    done = box.run("reach", "--profile", team, "--policy", "policy.yaml", status=2 if breach else 0)
    assert (breach or "") in done.stderr


def test_the_embedded_model_is_in_this_process_and_names_its_download_host(box, engine):
    powers = list_powers(compose(Flags(patch=["embedded"], set=["embedded.model=acme/tiny"])))
    shown = {(each.kind, each.target, each.where) for each in powers if each.row == "embedded"}
    assert {("model", "embedded", "in this process"), ("network", "huggingface.co", "")} < shown
    assert any(kind == "code" and "acme/tiny" in target for kind, target, _ in shown)


@pytest.mark.needs("git")
def test_files_that_settings_name_are_compared_with_their_past_by_content(box):
    box.write("skills/a/SKILL.md", "Hello")
    box.write("agent.sh", "echo one")
    rows = guard() | {"mcp=mcp-client": {"file": "keyed.json"}, "skills": {"folders": ["skills"]}}
    team = profile(box, "team.yaml", ["chat"], rows | {"acp": {"command": ["sh", "agent.sh"]}})
    commit(box)
    assert box.run("diff", team, "--from", "HEAD").stdout == "Nothing has changed.\n"
    box.write("agent.sh", "echo two")
    assert "agent.sh has changed" in box.run("diff", team, "--from", "HEAD", status=1).stdout


@pytest.mark.long
@pytest.mark.parametrize("hosts", [["127.0.0.1"], ["mcp.example"]])
async def test_an_editor_can_name_a_server_only_on_a_listed_host(box, model_server, hosts):
    overlay = profile(box, "editor.yaml", [], {"mcp-sessions=mcp-sessions": {"hosts": hosts}})
    services = []
    editor = plugin_from(lambda ctx: services.append(ctx.mcp_sessions), "mcp_sessions")
    tree = compose(Flags("base", patch=[overlay]), [editor])
    model_server.script(*[Response("No MCP here.", 404)] * 3)
    async with tree.started(), tree.service("sessions").open() as session:
        [problem] = await services[0].connect(session, {"calc": {"url": model_server.url}})
    is_listed = hosts == ["127.0.0.1"]
    assert bool(model_server.received) == is_listed
    assert ("mcp-sessions.hosts does not list 127.0.0.1" in problem.fix) != is_listed


@pytest.fixture
def run_child(box, model_server):
    """Run a real Seamline process as a subagent that asks for nothing, under a policy."""
    routes = {"openai-chat": {"routes": {"lab": {"base_url": model_server.url, "api_key": "unset"}}}}
    layer = profile(box, "child.yaml", [], routes | {"agent-loop": {"model": "lab/default", "retries": 0}})
    rows = {"seamline=subagent-seamline": {"patches": [layer], "bypass_permissions": True}}
    parent = profile(box, "parent.yaml", ["skills"], rows)

    async def run(policy):
        async with seam(patch=[parent], policy=[box.write("policy.yaml", policy)]) as (subagents, session, _):
            return await subagents.run(session, "seamline", "Try.", is_approved=True)

    return run


@pytest.mark.long
async def test_a_seamline_child_keeps_the_deny_rules_of_a_policy_and_loads_no_project(box, model_server, run_child):
    box.write(".seamline/profile.yaml", "plugins: [{id: tool-fs, disabled: true}]")
    writes = [calls("write", path=name, content="x") for name in ("uv.lock", "kept")]
    model_server.script(*writes, calls("bash", command="touch new"), "Done.")
    outcome = await run_child('deny: {write: ["*.lock", "$${x}"], command: [touch]}')
    assert outcome.answer == "Done."
    assert [name for name in ("uv.lock", "new", "kept") if (box.work / name).exists()] == ["kept"]


@pytest.mark.long
async def test_a_seamline_child_cannot_use_a_route_that_the_policy_leaves_out(model_server, run_child):
    outcome = await run_child("routes: [openai]")
    assert outcome.status == "failed" and "The policy's routes are: openai" in outcome.error.message
    assert not model_server.received
