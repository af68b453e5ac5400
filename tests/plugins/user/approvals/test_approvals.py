import subprocess
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rig.agent import patch, play, plugin, problems, scripted, use
from rig.box import of_type, parse_lines
from rig.server import calls as server_calls
from rig.server import says
from rig.terminal import Terminal
from seamline.command_lines import every_command, plain_commands
from seamline.sessions import Permit
from seamline.testing import calls
from seamline_plugins.user.approvals.rules import Rules

SYNTAX = [
    " ",
    " ",
    ";",
    "&&",
    "||",
    "|",
    "\n",
    "'",
    '"',
    "\\",
    "#",
    "$(",
    ")",
    "`",
    "(",
    "{ ",
    "}",
    "\\\n",
    "2>&1",
    "$",
    "=",
]
lines = st.lists(st.sampled_from(["ok ", "ok ", "ok", "bad", "bad ", *SYNTAX]), min_size=1, max_size=7).map("".join)


def ran_by_bash(line):
    """Return which of the functions `ok` and `bad` bash runs for the line. Bash can find no real program."""
    functions = "PATH=/nonexistent; exec 3>&1 >/dev/null; ok() { echo ok >&3; }; bad() { echo bad >&3; }\n"
    done = subprocess.run(["bash", "-c", functions + line], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    return done.stdout.split()


@pytest.mark.needs("bash")
@settings(max_examples=400)
@given(st.sampled_from(["", "ok "]), lines)
@pytest.mark.long
def test_an_allowed_line_runs_nothing_else_in_bash(start, rest):
    if Rules(command=["ok"]).allows(Permit("command", start + rest)):
        assert "bad" not in ran_by_bash(start + rest)


@pytest.mark.needs("bash")
@settings(max_examples=300)
@given(lines, lines)
@pytest.mark.long
def test_a_plain_line_that_runs_a_denied_command_in_bash_is_denied(before, after):
    line = f"{before}bad {after}"
    if plain_commands(line) and "bad" in ran_by_bash(line):
        assert Rules(command=["bad"]).find_denying_rule(Permit("command", line))


@given(st.text("ab ;&|<>()`$'\"\\\n#=2", max_size=30))
def test_any_line_can_be_judged(line):
    assert all(every_command(line))


@pytest.mark.parametrize(
    ("line", "allowed"),
    [
        ("git diff | head", True),
        ("git diff --stat 2>&1 && git 'status' # why; rm x", True),
        ("git diff 'a; rm x' 2>/dev/null", True),
        ("git status && rm x", False),
        ("git status\nrm x", False),
        ("git diff $(rm x)", False),
        ('git diff "`rm x`"', False),
        ("git diff > file", False),
        ("git diff <(rm x)", False),
        ("GIT_EXTERNAL_DIFF=evil git diff", False),
        ("head -v 'a[$(rm x)]'", False),
        ("git difftool", False),
        ("./git diff", False),
    ],
)
def test_every_part_of_a_line_must_be_allowed(line, allowed):
    assert Rules(command=["git diff", "git status", "head"]).allows(Permit("command", line)) is allowed


@pytest.mark.parametrize(
    ("line", "denied"),
    [
        ("ls; /bin/rm x", True),
        ("echo $(rm x)", True),
        ('echo "$(rm x)"', True),
        ("sudo -u me r\\m x", True),
        ("find . | xargs rm", True),
        ("sh -c 'cd /; rm x'", True),
        ("if true; then A=1 rm x; fi > log", True),
        ("git -C repo push", True),
        ("cat > n <<EOF\nIt's done\nEOF\nrm n && echo 'gone'", True),
        ("# don't keep it\nrm $F\necho 'gone'", True),
        ("function f { rm x; }; f", True),
        ("echo rm", False),
        ("git commit -m 'rm x'", False),
    ],
)
def test_a_denied_command_is_found_wherever_it_stands(line, denied):
    assert bool(Rules(command=["rm", "git push"]).find_denying_rule(Permit("command", line))) is denied


def test_a_rule_of_two_commands_is_refused():
    assert "Give each its own rule" in problems(set="approvals.allow.command=['ls | head']")


@pytest.mark.needs("bash")
async def test_an_allowed_command_runs_and_deny_beats_allow_and_approve_all(box):
    rules = ["approvals.allow.command=[touch]", "approvals.deny.command=[touch b]"]
    for approve in ("ask", "all"):
        await play(
            [calls("bash", command=f"touch {name}") for name in (approve, "a && touch b")], set=rules, approve=approve
        )
    assert sorted(path.name for path in box.work.iterdir()) == ["all", "ask"]


@pytest.mark.parametrize("path", [".env", "config/.env.local", "link", "id_ed25519", "../home/.seamline/auth.json"])
async def test_a_private_file_is_kept_from_every_file_tool(box, path):
    box.write(".env" if path == "link" else path, "hidden-value")
    (box.work / "link").symlink_to(".env")
    tries = [
        calls("read", path=path),
        calls("edit", path=path, old="hidden", new="x"),
        calls("write", path=path, content="x"),
        calls("grep", pattern="hidden", path=path),
    ]
    assert all("may hold secrets" in result.text for result in await play(tries))
    assert (box.work / path).read_text() == "hidden-value"


async def test_an_example_env_file_is_readable_and_a_git_hook_is_not_writable(box):
    box.write(".env.example", "KEY=")
    example, hook = await play([calls("read", path=".env.example"), calls("write", path=".git/hooks/x", content="")])
    assert (example.text, hook.is_error) == ("KEY=", True)


async def test_path_rules_open_what_is_outside_and_close_what_is_inside(box):
    box.write("../docs/a.md", "outside")
    box.write("sub/secrets/b", "hidden-value")
    rules = {"approvals.allow.read": [f"{box.root}/docs"], "approvals.deny.read": ["secrets/"]}
    tries = [calls("read", path="../docs/a.md"), calls("write", path="../docs/a.md", content="")]
    tries += [calls("read", path="sub/secrets/b"), calls("edit", path="sub/secrets/b", old="hiden", new="")]
    results = await play([*tries, calls("grep", pattern="hidden")], set=rules)
    assert [result.is_error for result in results] == [False, True, True, True, False]
    assert "hidden-value" not in str(results)


async def test_a_tool_that_is_denied_by_name_is_not_offered_and_does_not_run():
    harness, model = scripted(calls("glob", pattern="*"), "done", set="approvals.deny.tool=[gl*]")
    async with harness:
        await harness.run("go")
    assert [tool.name for tool in model.requests[0].tools] == ["bash", "edit", "grep", "read", "write"]
    assert 'the rule "gl*" denies it' in model.results[0].text


@pytest.mark.parametrize(
    ("setting", "hint"), [("approvals.mode=ask", "--approve all"), ("approvals.disabled=true", "no approval policy")]
)
async def test_with_nobody_to_ask_or_no_policy_the_answer_is_no_with_a_hint(caplog, setting, hint):
    assert "Not allowed" in (await use(calls("bash", command="true"), set=setting)).text
    assert hint in caplog.text


async def test_a_command_of_a_confined_provider_needs_no_approval():
    async def spawn(session, argv, launch):
        raise OSError(f"the sandbox got {argv[-1]}")

    sandbox = plugin(
        lambda ctx: ctx.subprocess.register(["jail"], SimpleNamespace(spawn=spawn, confined=True)), "subprocess"
    )
    result = await use(calls("bash", command="make"), plugins=[sandbox], set="subprocess.disabled=true")
    assert "the sandbox got make" in result.text


@pytest.mark.needs("bash")
@pytest.mark.parametrize(("answers", "runs"), [(["y\n", "what\n", "n\n"], 1), (["s\n"], 2), (["\x04", "no\n"], 0)])
@pytest.mark.long
def test_the_terminal_asks_and_the_answers_are_logged(box, model, answers, runs):
    log = box.write("runs", "")
    command = "echo x >> runs # \x1b[2K"
    model.script(*(server_calls("bash", id=id, command=command) for id in "ab"), says("done"))
    terminal = Terminal(box, *model.flags, "go")
    for typed in answers:
        terminal.answer("yes / session / no> ", typed)
    assert terminal.finish() == 0
    assert log.read_text() == "x\n" * runs
    assert "\x1b[2K" not in terminal.screen
    assert len(of_type(parse_lines(box.logs()[0].read_text()), "user/answer")) == min(2, len(answers))


@pytest.mark.parametrize("rule", ["s.txt", "**/s.txt", "real/", "{root}/link", "{root}/link/*.txt"])
async def test_a_deny_rule_holds_outside_the_workspace_and_through_a_link(box, rule):
    (box.root / "link").symlink_to(box.write("../real/s.txt", "hidden-value").parent)
    tries = [calls("read", path="../real/s.txt"), calls("grep", pattern="hidden-v", path="../real")]
    find_denying_rule = {"approvals.deny.read": [rule.format(root=box.root)]}
    *results, listing = await play([*tries, calls("glob", pattern="../r*/*")], set=find_denying_rule, approve="all")
    assert "hidden-value" not in str(results)
    assert listing.text.partition("\n[Try")[0] == "No matches."


async def test_an_allow_rule_may_name_a_link_but_a_bare_name_stays_inside_the_workspace(box):
    (box.root / "link").symlink_to(box.write("../real/s.txt", "text").parent)
    read = calls("read", path="../link/s.txt")
    assert (await use(read, set={"approvals.allow.read": [f"{box.root}/link"]})).text == "text"
    assert (await use(read, set={"approvals.allow.read": ["s.txt"]})).is_error


@pytest.mark.needs("bash")
async def test_an_answer_holds_only_in_the_branch_that_the_question_names():
    questions = []

    async def ask(session, question):
        questions.append(question.text)
        return "session"

    rows = "{id: s, name: bash}, {id: t, name: tool-bash}"
    branch = patch(f"plugins: [{{id: far, isolate: [shell], prefix: far_, plugins: [{rows}]}}]")
    user = plugin(lambda ctx: ctx.user.register(["test"], SimpleNamespace(ask=ask)), "user")
    commands = [calls(tool, command="true") for tool in ("far_bash", "far_bash", "bash")]
    await play(commands, patch=branch, plugins=[user], set="user.disabled=true")
    assert ['in "far"' in text for text in questions] == [True, False]


@pytest.mark.parametrize(
    ("line", "is_allowed", "is_denied"),
    [
        ("git diff 'a b' | head; git diff", True, False),
        (r"git diff \; Remove-Item a", False, True),
        ("git diff \rremove-item a", False, True),
        ("git diff '\u2019; rm a; \u2018'", False, False),
        ("git diff @{a=Remove-Item b}", False, True),
        ("git diff & { REMOVE-`ITEM a }", False, True),
    ],
)
def test_rules_do_not_take_powershell_for_sh(line, is_allowed, is_denied):
    permit = Permit("command", line, syntax="powershell")
    assert Rules(command=["git diff", "head"]).allows(permit) == is_allowed
    assert bool(Rules(command=["Remove-Item"]).find_denying_rule(permit)) == is_denied
