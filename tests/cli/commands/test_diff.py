"""`seamline diff`."""

import json

import pytest

from rig.box import GREETER
from rig.diff import FETCHER, IMPORTED, approvals, commit, lines, profile, sandbox

pytestmark = pytest.mark.needs("git")

GUARD = """
from seamline import hookimpl

async def check(call, next):
    return await next(call)

@hookimpl
def apply(ctx):
    ctx.on("tools/call", check)
    ctx.declare_powers([])
"""


def diff(box, old, new, *flags, status=None):
    box.write("old.yaml", old)
    box.write("new.yaml", new)
    return box.run("diff", "old.yaml", "new.yaml", *flags, status=status)


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        ([], [sandbox("read: [~/.aws]")], "+ commands can read ~/.aws, unasked  new.yaml:3"),
        ([], [sandbox("keep_env: [A, B]")], "+ commands can see A and B, unasked  new.yaml:3"),
        ([approvals("deny: {command: [rm]}")], [], "+ `rm` is no longer denied  was old.yaml:3"),
        (
            [approvals("deny: {command: [git]}")],
            [approvals("deny: {command: [git push]}")],
            "+ `git` is no longer denied  was old.yaml:3",
        ),
        (
            [approvals("deny: {read: [a]}")],
            [],
            "+ reading a is no longer denied to commands and file tools  was old.yaml:3",
        ),
        ([], ["{id: mask-keys, disabled: true}"], "+ seeing the values of secrets is no longer denied  new.yaml:3"),
        (
            [],
            ["{id: agent-loop, config: {model: groq/a}}"],
            "+ data can go to the model route groq at api.groq.com, unasked  new.yaml:3",
        ),
        ([], ["{id: agent-loop, config: {system: '${TOKEN}'}}"], '+ "agent-loop" can see TOKEN, unasked  new.yaml:3'),
        (
            [],
            ["{id: openai-responses, config: {routes: {openai: {base_url: 'https://u:pw@a.example/v1'}}}}"],
            "+ data can go to the model route openai at a.example, unasked  new.yaml:3",
        ),
        (
            [],
            ["{id: openai-responses, config: {routes: {openai: {api_key_env: DEPLOY_KEY}}}}"],
            "+ the route openai can see DEPLOY_KEY at api.openai.com, unasked  new.yaml:3",
        ),
        (
            [],
            [approvals("deny: {read: [the workspace], command: [any]}"), sandbox("keep_env: [A]")],
            "+ commands can see A, unasked  new.yaml:4",
        ),
    ],
)
def test_a_widening_is_put_in_words_with_its_line(box, old, new, line):
    assert line in lines(diff(box, profile(*old), profile(*new), status=1))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ([approvals("deny: {command: [git push]}")], [approvals("deny: {command: [git]}")]),
        ([sandbox("read: [/srv]")], [sandbox("read: [/srv/data]")]),
        ([], [approvals("allow: {command: [ls]}")]),  # In the sandbox, every command runs unasked already.
        ([], [approvals("allow: {read: [~/.aws]}")]),  # The sandbox does not have that folder.
        ([], [sandbox("read: [/srv]"), approvals("deny: {read: [/srv]}")]),
        ([], ["{id: tool-bash, disabled: true}", sandbox("network: true")]),
    ],
)
def test_a_change_that_lets_nothing_new_happen_passes(box, old, new):
    assert not [line for line in lines(diff(box, profile(*old), profile(*new), status=0)) if line[0] in "+?"]


def test_an_allowed_command_on_this_machine_shows_all_that_it_can_do(box):
    old, new = (profile(*rows, extends=["headless"]) for rows in ([], [approvals("allow: {command: [pytest]}")]))
    assert lines(diff(box, old, new, status=1)) == [
        "+ the model can run `pytest` on this machine, unasked  new.yaml:3",
        "+ commands can read and write any file, reach any host, and see all variables but API keys, unasked"
        "  new.yaml:3",
    ]


def test_a_null_that_removes_a_rule_is_the_line_that_is_shown(box):
    new = profile(approvals("deny: null"), extends=["./old.yaml"])
    assert lines(diff(box, profile(approvals("deny: {command: [rm]}")), new)) == [
        "+ `rm` is no longer denied  new.yaml:3"
    ]


def test_equal_profiles_and_other_settings(box):
    assert diff(box, profile(), profile(), status=0).stdout == "Nothing has changed.\n"
    old, new = (
        profile(f"{{id: agent-loop, config: {{api_key: sk-{key}-0123456789, retries: {key}}}}}") for key in "12"
    )
    assert lines(diff(box, old, new, status=0)) == [
        "~ agent-loop.api_key has changed  new.yaml:3",
        "~ agent-loop.retries: 1 → 2  new.yaml:3",
    ]


def test_json_has_each_power_with_both_gates(box):
    old, new = (profile(approvals(f"mode: {mode}"), extends=["headless"]) for mode in ("ask", "all"))
    changes = json.loads(diff(box, old, new, "--json", status=1).stdout)
    assert list(changes) == ["wider", "narrower", "unknown", "settings"]
    wanted = {"kind": "command", "target": "any", "gate": "unasked", "old_gate": "asks", "origin": "new.yaml:3"}
    assert any(wanted.items() <= each.items() for each in changes["wider"])


def test_text_from_a_profile_stays_text(box):
    new = profile(sandbox('keep_env: ["```\\n@everyone <img src=x>\\e[2J"]'))
    plain, markdown = (diff(box, profile(), new, *flags, status=1).stdout for flags in ([], ["--markdown"]))
    assert "\x1b" not in plain + markdown and len(plain.splitlines()) == 1
    heading, fenced = markdown.split("\n````diff\n")
    assert heading == "**This change lets the agent do more.**\n" and "@everyone" in fenced.split("\n````\n")[0]


def test_it_needs_no_keys_and_prints_no_variables_value(box):
    box.env["INTERNAL_NAME"] = "Heron-Pond"
    route = "{base_url: 'https://${INTERNAL_NAME}.example/v1', api_key: '${UNSET_KEY}'}"
    ran = diff(box, profile(), profile(f"{{id: openai-chat, config: {{routes: {{corp: {route}}}}}}}"), status=1)
    assert "corp at ${internal_name}.example" in ran.stdout and "heron" not in ran.stdout.lower()


def test_it_reads_nothing_from_the_home_or_an_unnamed_project(box):
    expected = diff(box, profile(), profile(sandbox("network: true")), status=1).stdout
    (box.home / ".seamline/profiles").mkdir(parents=True)
    for name in "config.yaml", "profiles/sandbox.yaml":
        (box.home / ".seamline" / name).write_text(profile(sandbox("network: true"), extends=["sandbox"]))
    box.write(".seamline/profile.yaml", "plugins: [")
    assert box.run("diff", "old.yaml", "new.yaml", status=1).stdout == expected


@pytest.mark.parametrize(("old", "new"), [("plugins: [", profile()), (profile(), profile(sandbox("netwrk: true")))])
def test_a_broken_side_is_status_2(box, old, new):
    ran = diff(box, old, new, status=2)
    assert ".yaml:" in ran.stderr and not ran.stdout


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["a.yaml"], "give two profiles"),
        (["a.yaml", "b.yaml", "--from", "HEAD"], "give two profiles"),
        (["sandbox", "--from", "HEAD"], "the path of a file"),
        (["a.yaml", "--from", "nowhere"], 'cannot read "nowhere" from git'),
        (["a.yaml", "--from=--output=made"], "cannot read"),
        (["absent.yaml", "--from", "HEAD"], "now or at that commit"),
    ],
)
def test_a_mistaken_command_says_what_to_give(box, arguments, said):
    box.write("a.yaml", profile())
    commit(box)
    assert said in box.run("diff", *arguments, status=2).stderr


def test_a_new_plugin_file_is_imported_only_on_request(box):
    box.write("fetcher.py", IMPORTED + FETCHER)
    new = profile("name: ./fetcher.py")
    assert lines(diff(box, profile(), new, status=1)) == ["? fetcher.py is new code, and was not imported  new.yaml:3"]
    assert not (box.work / "imported").exists()
    shown = lines(diff(box, profile(), new, "--import-new", status=1))
    assert '+ "./fetcher.py" can reach a.example, unasked  new.yaml:3' in shown
    assert "+ fetcher.py runs inside Seamline, unasked  new.yaml:3" in shown


def test_a_changed_plugin_file_is_not_imported_for_either_side(box):
    box.write("fetcher.py", FETCHER)
    box.write("team.yaml", profile("name: ./fetcher.py"))
    commit(box)
    box.run("diff", "team.yaml", "--from", "HEAD")
    box.write("fetcher.py", IMPORTED + FETCHER)
    shown = lines(box.run("diff", "team.yaml", "--from", "HEAD", status=1))
    assert shown == ["? fetcher.py has changed, and was not imported  team.yaml:3"]
    assert not (box.work / "imported").exists()


@pytest.mark.parametrize(
    ("source", "old", "new", "line"),
    [
        (FETCHER, "note: a", "note: b", "~ mine.note: a → b"),
        (FETCHER, "host: a.example", "host: b.example", '+ "mine" can reach b.example, unasked'),
        (FETCHER, "deny: [x]", "", "+ mine.deny: x is gone"),
        (GREETER, "greeting: a", "greeting: b", "? mine.py has changed, and declares nothing"),
    ],
)
def test_a_plugins_settings_are_judged_by_what_it_declares(box, source, old, new, line):
    box.write("mine.py", source)
    ran = diff(box, *(profile(f"{{id: mine, name: ./mine.py, config: {{{each}}}}}") for each in (old, new)))
    assert lines(ran)[0].startswith(line) and ran.returncode == (line[0] != "~")


def test_removing_a_third_partys_guard_is_wider(box):
    box.write("guard.py", GUARD)
    shown = lines(diff(box, profile("{id: guard, name: ./guard.py}"), profile(), status=1))
    assert shown[0] == '+ whatever "guard" refuses is no longer denied  was old.yaml:3'


def test_an_installed_package_is_named_with_its_version(box):
    box.install("acme", {"greeter": GREETER})
    shown = lines(diff(box, profile(), profile("name: greeter"), status=1))
    assert "? acme 1.0 is new code, and declares nothing  new.yaml:3" in shown
    assert "# new.yaml:3; acme 1.0" in box.run("--profile", "new.yaml", "--dump-config").stdout


def test_a_changed_pin_is_unknown_and_needs_no_install(box):
    old, new = (profile("name: audit", requires=f"[acme-audit=={version}]") for version in ("1.0", "2.0"))
    assert lines(diff(box, old, new, status=1)) == ["? acme-audit==2.0 is newly required  new.yaml:4"]
    assert diff(box, old, old, status=0).stdout == "Nothing has changed.\n"


def test_disabling_a_plugin_that_is_not_installed_is_unknown(box):
    old, new = (profile(f"{{name: guard, disabled: {off}}}", requires="[acme-guard]") for off in ("false", "true"))
    assert "may have been a guard" in diff(box, old, new, status=1).stdout


def test_no_file_of_a_profile_can_print_a_variable(box):
    box.env["CI_VALUE"] = "Heron-Pond"
    box.write("servers.json", '{"mcpServers": {"a": {"url": "https://${CI_VALUE}.example/mcp"}}}')
    route = "{id: openai-chat, config: {routes: {ollama: {host_env: CI_VALUE}}}}"
    for new in profile("{name: mcp-client, config: {file: servers.json}}", route), "extends: '${CI_VALUE}'":
        ran = diff(box, profile(), new)
        assert ran.returncode and "heron" not in (ran.stdout + ran.stderr).lower()


def test_a_variable_may_stand_for_a_url_a_number_or_a_switch(box):
    route = "{id: openai-chat, config: {routes: {corp: {base_url: '${CORP_URL}'}}}}"
    rows = route, "{name: otel, config: {endpoint: '${OTEL}'}}", "{id: limits, config: {cost: '${BUDGET}'}}"
    diff(box, profile(*rows), profile(*rows), status=0)
    assert "reach any host" in diff(box, profile(), profile(sandbox("network: '${NET}'")), status=1).stdout


MCP = "{name: mcp-client, disabled: '${NO_MCP:-true}', config: {servers: {a: {url: 'https://%s.example/mcp'}}}}"
IN_CI = "read_only: '${CI:-false}'"


@pytest.mark.parametrize(
    ("old", "new", "subject", "variable"),
    [
        (profile(), profile(extends=["headless", "${WORLD:-sandbox}"]), "extends", "WORLD"),
        (profile(), profile("{id: mask-keys, disabled: '${CI:-false}'}"), 'the row "mask-keys"', "CI"),
        (profile(), profile("{id: fs, name: '${FS:-fs-sandbox}'}"), 'the row "fs"', "FS"),
        (profile(), profile("{id: '${ROW:-limits}', disabled: true}"), 'the row "${ROW:-limits}"', "ROW"),
        (profile(), profile(MCP % "a"), 'the row "mcp-client"', "NO_MCP"),
        (profile(MCP % "a"), profile(MCP % "b"), 'the row "mcp-client"', "NO_MCP"),
        (profile(), profile(sandbox("network: '${CI:-false}'")), "sandbox.network", "CI"),
        (profile(sandbox(IN_CI)), profile(sandbox(IN_CI + ", network: '${CI:-false}'")), "sandbox.network", "CI"),
        (profile(sandbox(IN_CI)), profile(), "sandbox.read_only", "CI"),
        (
            profile(approvals("deny: {tool: [edit, '${T:-edit}']}")),
            profile(approvals("deny: {tool: [edit]}")),
            "approvals.deny.tool",
            "T",
        ),
        (profile(sandbox("read: ['${TOOLS}/bin']")), profile(sandbox("read: ['${TOOLS}']")), "sandbox.read", "TOOLS"),
    ],
)
def test_a_change_that_a_variable_decides_is_unknown(box, old, new, subject, variable):
    assert f"? {subject} has changed, and depends on ${{{variable}}}" in diff(box, old, new, status=1).stdout
    assert diff(box, new, new, status=0).stdout == "Nothing has changed.\n"


def test_a_variable_adds_no_line_where_the_powers_say_it_all(box):
    limits = "{id: limits, disabled: '${FREE:-false}', config: {cost: %d}}"
    diff(box, profile(limits % 2), profile(limits % 1), status=0)
    diff(box, profile(sandbox("read: ['${TOOLS}', /opt]")), profile(sandbox("read: [/opt]")), status=0)
    diff(box, profile(), profile(approvals("deny: {read: ['${HOME}/a']}")), status=0)
    diff(box, profile(sandbox("network: '${NET:-false}'")), profile(sandbox("network: false")), status=0)
    diff(box, profile(MCP.replace("true", "false") % "a"), profile(), status=0)
    steps = "{id: agent-loop, config: {max_steps: '${STEPS:-%d}'}}"
    diff(box, profile(steps % 50), profile(steps % 20), status=0)
    diff(box, profile(steps % 50), profile(), status=0)
    [line] = lines(diff(box, profile(), profile("{id: agent-loop, config: {api_key: '${KEY}'}}"), status=1))
    assert line.startswith("+") and "KEY" in line


def test_a_profile_of_a_package_that_is_not_installed_says_what_to_install(box):
    text = profile(extends=["headless", "acme-strict"], requires="[acme]")
    assert "run seamline plugins install in a checkout of the old side" in diff(box, text, text, status=2).stderr


def test_it_says_that_a_machines_policy_kept_a_plugin_from_being_imported(box):
    box.write("mine.py", IMPORTED + FETCHER)
    box.env["SEAMLINE_POLICY"] = str(box.write("policy.yaml", "packages: [acme-*]"))
    text = profile("{name: ./mine.py}")
    assert "the policy at policy.yaml:1 does not list it" in diff(box, text, text, status=0).stderr
    assert not (box.work / "imported").exists()


def test_another_path_at_the_same_gateway_is_wider_and_a_written_default_is_nothing(box):
    route = "{id: openai-chat, config: {routes: {corp: {base_url: 'https://gateway.example/%s/v1'}}}}"
    [line] = lines(diff(box, profile(route % "ours"), profile(route % "theirs"), status=1))
    assert "corp at gateway.example" in line and "its address or its settings have changed" in line
    assert lines(diff(box, profile(), profile("{id: agent-loop, config: {max_steps: 100}}"))) == [
        "Nothing has changed."
    ]


def test_leaving_the_sandbox_lets_file_tools_create_files_in_a_folder_that_may_not_be_read(box):
    old, new = (
        profile(approvals("deny: {read: [src]}"), extends=each) for each in (["headless", "sandbox"], ["headless"])
    )
    assert "+ file tools can create files in src, which the sandbox hid  old.yaml:3" in lines(diff(box, old, new))


def test_a_named_policy_shows_the_ways_around_its_deny_rules(box):
    box.write("policy.yaml", "routes: [corp]\ndeny: {tool: [bash], read: [src/**]}")
    old, with_jobs, local = profile(), profile(extends=["headless", "sandbox", "jobs"]), profile(extends=["headless"])
    old, with_jobs, local = (text.removesuffix("plugins:") for text in (old, with_jobs, local))

    assert "commands can" in diff(box, old, with_jobs, "--policy", "policy.yaml", status=1).stdout
    assert "can create files in src/**" in diff(box, old, local, "--policy", "policy.yaml", status=1).stdout
    assert "cannot read the policy absent.yaml" in diff(box, old, old, "--policy", "absent.yaml", status=2).stderr

    box.env["SEAMLINE_POLICY"] = "policy.yaml"
    assert "commands can" not in diff(box, old, with_jobs, status=1).stdout
