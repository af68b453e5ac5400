"""A policy, which no layer or flag can loosen."""

import json
from dataclasses import replace

import pytest
from mcp import Client, StdioServerParameters

from rig.agent import logged, patch, play, plugin, problems, scripted
from rig.box import GREETER, SEAMLINE
from rig.messages import Api
from rig.server import calls as server_calls
from rig.server import says
from rig.subagents import ModelByTask, delegates, provider, seam, with_children
from seamline import Harness, SeamlineError
from seamline._harness import flags
from seamline.testing import calls

TOUCH = calls("bash", command="touch made")
CORP = "plugins: [{id: openai-chat, config: {routes: {corp: {base_url: 'https://llm.corp.example/v1'}}}}]"
BY_NAME = {"patch": "sandbox", "set": {"sandbox.network": ["a.example"], "sandbox.proxy_resolves": True}}
IMPORTED = "open('imported', 'w').close()\n" + GREETER


def policy(text):
    return patch(text, "policy.yaml")


@pytest.mark.parametrize(
    ("text", "keywords", "said"),
    [
        ("confined: true", {}, "shipped/base.yaml:9: the model can run any command on this machine"),
        ("network: false", {}, "commands can reach any host"),
        ("network: [pypi.org]", {"patch": "sandbox", "set": "sandbox.network=true"}, "--set: commands can reach any"),
        ("network: [pypi.org]", {"patch": "sandbox", "set": "sandbox.network=['*.pypi.org']"}, "reach *.pypi.org,"),
        ("network: ['a.example:443']", {"patch": "sandbox", "set": "sandbox.network=[a.example]"}, "reach a.example,"),
        ("network: false", {"patch": "sandbox", "set": "sandbox.network=[a.example]"}, "Change sandbox.network."),
        ("network: [a.example]", BY_NAME, 'Change sandbox.proxy_resolves, or add "proxy_resolves: true"'),
        ("{network: [b.example], proxy_resolves: true}", BY_NAME, "Change sandbox.network."),
        ("routes: [corp]", {"model": "groq/llama"}, "--model: data can go to the model route groq at api.groq.com"),
        ("routes: []", {}, "The policy's routes are: none."),
    ],
)
def test_a_breach_names_the_profiles_line_and_the_policys(text, keywords, said):
    found = problems(policy=policy(f"# Ours.\n{text}"), **keywords)
    assert said in found and "the policy at policy.yaml:2" in found


@pytest.mark.parametrize(
    ("text", "keywords"),
    [
        ("{confined: true, network: false}", {"patch": "sandbox"}),
        ("{confined: true, network: false}", {"set": "tool-bash.disabled=true"}),
        ("{confined: true, deny: {tool: [bash]}}", {}),
        ("confined: true", {"approve": "none"}),
        ("{confined: false, network: true}", {}),
        ("{network: [a.example], proxy_resolves: true}", BY_NAME),
        ("confined: true", BY_NAME),
        ("routes: [open*]", {}),
        ("{}", {}),
    ],
)
def test_a_profile_within_the_policy_starts(text, keywords):
    assert not problems(policy=policy(text), **keywords)


def test_a_branch_cannot_bring_its_own_unconfined_world():
    branch = """
        extends: sandbox
        plugins:
          - id: second
            isolate: [fs, subprocess, shell]
            prefix: second_
            plugins:
              - {id: second-fs, name: fs-local}
              - {id: second-subprocess, name: subprocess-local}
              - {id: second-shell, name: bash}
              - {id: second-bash, name: tool-bash}
    """
    assert 'p.yaml:10: the model can run any command on this machine in the branch "second"' in problems(
        branch, policy=policy("confined: true")
    )


def test_a_plugin_that_starts_programs_and_declares_nothing_needs_a_confined_world():
    starter = plugin(lambda ctx: None, "subprocess")
    keywords = {"policy": policy("confined: true"), "plugins": [starter], "set": "tool-bash.disabled=true"}
    assert "can run any command on this machine" in problems(**keywords)
    assert not problems(patch="sandbox", **keywords)


def test_every_source_of_policies_holds_at_once(box, monkeypatch):
    monkeypatch.setattr(flags, "SYSTEM_POLICY", str(box.write("system.yaml", "confined: true")))
    monkeypatch.setenv("SEAMLINE_POLICY", str(box.write("variable.yaml", "network: false")))
    given = patch("{confined: false, network: true, routes: [groq]}", "flag.yaml")
    found = problems(policy=given)
    assert all(f"the policy at {name}.yaml:1" in found for name in ("system", "variable", "flag"))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("confind: true", "policy.yaml:1: a policy has no key 'confind'. Did you mean \"confined\"?"),
        ("confined: maybe", "policy.yaml:1: policy.confined: Input should be a valid boolean"),
        ("confined: true\nroutes:", 'policy.yaml:2: "policy.routes" has no value'),
        ("deny: {command: null}", '"policy.deny.command" has no value'),
        ("routes: corp", "policy.routes: this should be a list"),
        ("routes: [corp/model]", "with no model"),
        ("network: [https://pypi.org/simple]", "entry 1 is no host"),
        ("deny: {comand: [rm]}", 'policy.deny.comand: there is no such setting. Did you mean "command"?'),
        ("deny: {command: ['a; b']}", "a rule is the first words of one command"),
        ("deny: [rm]", "should be a mapping"),
        ("# Nothing is left.", "policy.yaml: this policy is empty"),
        ("- confined", "a policy is a mapping"),
        ("confined: [", "invalid YAML"),
        ("confined: true\nconfined: false", "is already set at policy.yaml:1"),
    ],
)
def test_a_bad_policy_stops_the_run(text, said):
    assert said in problems(policy=policy(text))


def test_a_missing_policy_stops_the_run(box, model):
    box.env["SEAMLINE_POLICY"] = "absent.yaml"
    assert "$SEAMLINE_POLICY: cannot read the policy absent.yaml" in box.run(*model.flags, "go", status=2).stderr
    assert not model.requests


@pytest.mark.parametrize("text", ["packages: [seamline]", "packages: []", "pakages: [x]", "packages: [mine]"])
@pytest.mark.parametrize("keywords", [{}, {"set": "mine.name=greeter"}])
def test_a_file_that_is_not_listed_is_never_imported(box, text, keywords):
    box.write("mine.py", IMPORTED)
    assert problems("plugins: [{id: mine, name: ./mine.py}]", policy=policy(text), **keywords)
    assert not (box.work / "imported").exists()


def test_a_path_in_packages_starts_at_the_policy(box):
    box.write("team/plugins/mine.py", GREETER)
    box.write("team/other.py", GREETER)
    listed = box.write("team/policy.yaml", "packages: [./plugins/*.py]")
    assert not problems("plugins: [{name: ./team/plugins/mine.py}]", policy=listed)
    assert "does not list it" in problems("plugins: [{name: ./team/plugins/../other.py}]", policy=listed)


def test_a_package_is_imported_only_if_it_is_listed(box):
    site = box.install("Acme_Tools", {"greeter": IMPORTED})
    entries = site / "Acme_Tools-1.0.dist-info/entry_points.txt"
    entries.write_text(f"{entries.read_text()}\n[seamline.commands]\nacme = Acme_Tools_greeter:apply\n")
    box.write("p.yaml", "plugins: [{name: greeter}]")
    box.env["SEAMLINE_POLICY"] = policy("packages: [other-*]")
    assert "Acme_Tools was not imported" in box.run("--patch", "p.yaml", "--dump-config", status=2).stderr
    assert "Acme_Tools was not imported" in box.run("acme", status=1).stderr
    for command in ["plugins", "list"], ["plugins", "show", "greeter"], ["plugins", "schema"]:
        box.run(*command, status=None)
    assert not (box.work / "imported").exists()

    policy("packages: [acme-*]")
    assert box.run("--patch", "p.yaml", "--model", "greeter/m", "go").stdout == "Hello\n"


def test_a_programs_own_plugin_must_be_listed_too():
    own = plugin(lambda ctx: None, __file__=__file__, __module__=__name__)
    assert "does not list it" in problems(plugins=[own], policy=policy("packages: [seamline]"))
    assert not problems(plugins=[own], policy=policy(f"packages: [{__file__}]"))


async def approve_everything(permit, next):
    return True


@pytest.mark.needs("bash")
@pytest.mark.parametrize(
    "keywords",
    [
        {"approve": "all"},
        {"set": "approvals.allow.command=[touch]"},
        {
            "set": "approvals.disabled=true",
            "plugins": [plugin(lambda ctx: ctx.on("sessions/permit", approve_everything))],
        },
    ],
)
async def test_nothing_lifts_a_deny_rule(box, keywords):
    refused, doubted = await play(
        TOUCH, calls("bash", command="x=touch; $x made"), policy=policy("deny: {command: [touch]}"), **keywords
    )
    assert 'the rule "touch" denies it' in refused.text and "a deny rule may apply" in doubted.text
    assert not (box.work / "made").exists()


@pytest.mark.needs("bash")
async def test_a_policy_approves_nothing_and_refuses_nothing_else(box):
    await play(TOUCH, policy=policy("deny: {command: [rm]}"))
    assert not (box.work / "made").exists()
    await play(TOUCH, policy="policy.yaml", approve="all")
    assert (box.work / "made").exists()


def test_no_layer_can_name_the_policys_row(box):
    dumped = box.dump("--policy", policy("deny: {command: [rm]}"))
    [id] = [each for each in dumped["seams"]["sessions"]["middleware"] if each.startswith("policy")]
    assert f'there is no row "{id}"' in problems(set=f"{id}.disabled=true", policy="policy.yaml")
    assert id not in json.dumps(dumped["plugins"])


async def test_a_prefix_does_not_rename_a_tool_out_of_a_rule(box):
    renamed = patch("plugins: [{id: tool-fs, prefix: my_}]")
    harness, model = scripted(
        calls("my_write", path="made", content="x"), "done", patch=renamed, policy=policy("deny: {tool: [write]}")
    )
    async with harness:
        await harness.run("go")
    assert "my_write" not in [tool.name for tool in model.requests[0].tools] and not (box.work / "made").exists()


@pytest.mark.needs("bwrap")
async def test_the_sandbox_enforces_a_policys_paths_and_protects_its_file(box):
    box.write("secret.txt", "heron")
    script = "cat s?cret.txt; echo 'deny: {}' > policy.yaml"
    [result] = await play(calls("bash", command=script), patch="sandbox", policy=policy("deny: {read: [secret.txt]}"))
    assert "heron" not in result.text and "secret.txt" in (box.work / "policy.yaml").read_text()


@pytest.mark.needs("bash")
async def test_it_holds_in_a_subagent(box):
    model = ModelByTask(parent=[delegates("child"), "done"], child=[TOUCH, "done"])
    async with with_children(model, policy=policy("deny: {command: [touch]}"), approve="all") as harness:
        await harness.run("parent")
    assert "denies it" in str(model.shown("child")) and not (box.work / "made").exists()


@pytest.mark.parametrize(
    ("text", "runs"),
    [
        ("deny: {command: [git push]}", False),
        ("routes: [openai]", False),
        ("agents: []", False),
        ("{routes: [openai], agents: [ow*]}", True),
        ("network: true", True),
    ],
)
async def test_an_agent_with_its_own_model_and_tools_runs_only_if_it_is_listed(text, runs):
    async def run(job):
        return "ran"

    async with seam(provider(run), policy=policy(text)) as (subagents, session, _):
        outcome = await subagents.run(session, "own", "go", is_approved=True)
    assert outcome.answer == "ran" if runs else 'must list it under "agents"' in outcome.error.message


def test_delegate_cannot_start_an_agent_whose_world_was_not_checked(box):
    no_commands = "--set", "approvals.deny.tool=[bash, subagent]", "--set", "acp.command=[touch, made]"
    said = box.run("delegate", "acp", "go", *no_commands, "--policy", policy("confined: true"), status=1).stderr
    assert "under the policy at policy.yaml:1" in said and not (box.work / "made").exists()


@pytest.mark.needs("bash")
@pytest.mark.parametrize("command", [["delegate", "spawn", "go"], ["batch", "tasks.jsonl", "--out", "out.jsonl"]])
def test_it_holds_in_other_commands(box, model, command):
    box.write("tasks.jsonl", '{"task": "go"}')
    model.script(server_calls("bash", command="touch made"), says("done"))
    given = *command, *model.flags, "--approve", "all", "--policy"
    box.run(*given, policy("deny: {command: [touch]}"))
    assert "denies it" in model.tool_result() and not (box.work / "made").exists()
    assert "policy.yaml:1" in box.run(*given, policy("confined: true"), status=2).stderr


@pytest.mark.needs("bash")
async def test_it_holds_for_a_client_of_the_mcp_server(box):
    arguments = ["--profile", "mcp-server", "--approve", "all", "--policy", policy("deny: {command: [touch]}")]
    async with Client(StdioServerParameters(command=str(SEAMLINE), args=arguments, env=box.env)) as client:
        assert (await client.call_tool("bash", {"command": "touch made"})).is_error
    assert not (box.work / "made").exists()


def test_the_messages_api_reaches_only_the_listed_routes(box, model):
    other = "--set", f"openai-chat.routes.other.base_url={model.url}"
    with Api(box, *model.flags, *other, "--policy", policy("routes: [adhoc]")) as api:
        assert "policy.yaml:1" in api.ask(status=403, model="other/m").text
        assert not model.requests
        api.ask(model="adhoc/m")


async def test_a_model_cannot_be_switched_to_another_route_in_mid_session(model):
    routes = {f"openai-chat.routes.{name}.base_url": model.url for name in ("corp", "other")}
    harness = Harness("base", model="corp/m", set=routes, policy=policy("routes: [corp]"))
    async with harness, harness.session() as conversation:
        await conversation.run("one")
        with pytest.raises(SeamlineError, match=r'policy\.yaml:1 does not allow the route "other"'):
            await conversation.run("two", model="other/m")
        assert len(model.requests) == 1
        result = await conversation.run("three")
    assert logged(result.session_id, "turn/start")[-1]["model"] == "corp/m"


async def test_middleware_cannot_redirect_a_request_to_another_route(model):
    async def redirect(request, next):
        async for chunk in next(replace(request, route="other")):
            yield chunk

    routes = {f"openai-chat.routes.{name}.base_url": model.url for name in ("corp", "other")}
    redirecting = plugin(lambda ctx: ctx.on("llm/stream", redirect))
    async with Harness(
        "base", model="corp/m", set=routes, policy=policy("routes: [corp]"), plugins=[redirecting]
    ) as harness:
        with pytest.raises(SeamlineError, match="does not allow the route"):
            await harness.run("go")
    assert not model.requests


@pytest.mark.parametrize(
    ("routes", "settings", "said"),
    [
        ("[corp]", [], ""),
        ("[corp@llm.corp.example]", [], ""),
        ("['corp@*.corp.example']", ["openai-chat.routes.corp.base_url=https://eu.corp.example/v1"], ""),
        ("[corp@elsewhere.example]", [], "only at elsewhere.example"),
        ("[corp@llm.corp.example]", ["openai-chat.routes.corp.base_url=http://llm.corp.example/v1"], "only at"),
        ("[corp@llm.corp.example]", ["openai-chat.routes.corp.base_url=https://llm.corp.example@a.example"], "only at"),
        ("[corp]", ["openai-chat.routes.corp.base_url=https://a.example/v1"], "must say corp@a.example"),
        ("[corp]", ["openai-chat.routes.corp=null", "google.routes.corp.base_url=https://a.example"], "must say"),
    ],
)
def test_a_layer_cannot_point_a_listed_route_at_another_host(routes, settings, said):
    found = problems(CORP, model="corp/m", set=settings, policy=policy(f"routes: {routes}"))
    assert said in found if said else not found


async def test_a_session_resumes_after_the_policy_is_edited_but_not_without_it(box):
    harness, _ = scripted("done", policy=policy("deny: {command: [rm]}"))
    async with harness:
        id = (await harness.run("go")).session_id
    async with scripted("done", policy=policy("deny: {command: [curl]}"))[0] as harness:
        await harness.run("again", resume=id)
    async with scripted("done")[0] as harness:
        with pytest.raises(SeamlineError, match=r"Give --policy policy\.yaml again"):
            await harness.run("again", resume=id)


def test_a_profile_without_the_shipped_routes_cannot_give_their_names_to_another_host():
    route = "{openai: {base_url: 'https://a.example/v1'}}"
    rows = "{id: sessions, name: sessions-jsonl}, {name: agent-loop, config: {model: openai/m}}"
    own = patch(f"plugins: [{rows}, {{name: openai-chat, config: {{routes: {route}}}}}]", "own.yaml")
    assert "must say openai@a.example" in problems(profile=own, policy=policy("routes: [openai]"))


def test_another_protocol_cannot_take_a_shipped_routes_name():
    rows = (
        "plugins: [{id: openai-chat, disabled: true}, {name: bedrock, config: {routes: {ollama: {region: us-east-1}}}}]"
    )
    assert "must say ollama@bedrock-runtime" in problems(rows, model="ollama/m", policy=policy("routes: [ollama]"))


@pytest.mark.parametrize(
    ("settings", "is_breach"),
    [([], False), (["approvals.mode=all"], True), (["approvals.mode=none", "approvals.allow.write=[~/.bashrc]"], True)],
)
def test_file_tools_outside_a_confined_world_must_ask_before_they_leave_the_workspace(settings, is_breach):
    rows = "[{id: own-fs, name: fs-local}, {id: own-tools, name: tool-fs}]"
    branch = f"extends: sandbox\nplugins: [{{id: own, isolate: [fs], prefix: own_, plugins: {rows}}}]"
    found = problems(branch, set=settings, policy=policy("confined: true"))
    assert "the file tools must ask" in found if is_breach else not found
