"""Rules mean what they say, however a command is spelt and wherever a run starts."""

import json
import subprocess
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rig.agent import patch, play, plugin, use
from seamline.sessions import Permit
from seamline.testing import calls
from seamline_plugins.fs.local import Local
from seamline_plugins.user.approvals.commands import find_denying_rule, find_doubt

DENIED = r"""
/bin/r[m] a
/bin/r? a
r{m,} a
{r,}m a
{rm,a}
"r"'m' a
echo 'rm a' | sh
printf 'ls\nrm a\n' | /bin/bash -s
sh <<< 'rm a'
bash -ec 'rm a'
env -S 'rm a'
flock . rm a
flock . -c 'rm a'
ionice -c 3 taskset 1 /bin/r[m] a
timeout -s KILL 5 nice -n 1 rm a
find . -name a -exec /bin/r[m] {} +
case a in a) rm a;; esac
echo ${x:-$(rm a)}
echo $((rm a) )
[[ -n $(rm a) ]]
cat <(rm a)
x=(`rm a`)
printf -v 'x[$(rm a)]' 1
git pus[h]
git {push,}
/usr/lib/git-core/git-push
chmod -v -R 777 .
sudo --user me rm a
timeout --signal KILL 5 rm a
ssh -p 22 far rm a
/lib64/ld-linux-x86-64.so.2 /bin/r? a
chmod -Rv 777 .
"""
IN_DOUBT = r"""
x=r; ${x}m a
$(echo cm0= | base64 -d) a
"$program" a
$'\x72m' a
sudo $x a
echo cm0gYQ== | base64 -d | sh
cat script | { bash; }
sh < script
bash <(cat script)
sh -c "$x"
eval "$x"
cat list | xargs env
cat list | xargs git
cat list | xargs -I % % a
find /bin -name 'r?' -exec {} a \;
git $x
git -C . "$x"
uv run rm a
python3 -c 'import os; os.system("rm a")'
echo 'system("rm a")' | perl
awk 'BEGIN { system("rm a") }'
git -c alias.x='!rm a' x
git -c alias.x=push x
GIT_EXTERNAL_DIFF=rm git diff
cp /bin/rm x && ./x a
echo 'rm a' > x; chmod +x x; ./x
echo "unclosed
git p origin
git send-pack origin main
/usr/bin/en[v] /bin/r[m] a
cat script | /bin/ba?h
env PAGER=rm git log
"""
CLEAR = r"""
echo $HOME "$(date)" > out.txt
for f in *.py; do wc -l "$f"; done
[ -f a ] && [[ $a == b || $c < d ]]
case $x in *.py) echo py;; *) echo other;; esac
x=($a *); echo $(( $a * 2 )); (( $a > 1 ))
timeout 60 pytest $files -k "not slow"
find . -name '*.py' -exec grep -n word {} +
git ls-files | xargs grep -n word | head
git commit -m "Say why \`rm\` is denied: $why"
git -C "$folder" status
git add *
"$HOME/bin/tool" --check
docker rm box
command -v rm
bash --version
chmod 644 a
python3 -m pytest tests/rm/test_a.py
ls | xargs -0 -r wc -l; ls | xargs -n1 basename; ls | xargs -n 1 grep -l rm
timeout 5 grep -r x . | head -1
env PATH="$PWD:$PATH" X=$PWD python3 t.py
git ls-files | xargs grep -n source
rg rm a.txt; grep -rn "rm " . | sort; find . -exec grep -l rm {} +
git -C $PWD status
git stash push -m wip; git log --grep push; git checkout -b push
"""
RULES = ["rm", "git push", "chmod -R"]


def verdict(line, rules=RULES, syntax="sh"):
    permit = Permit("command", line, syntax=syntax)
    return "denied" if find_denying_rule(permit, rules) else "in doubt" if find_doubt(permit, rules) else "clear"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        *((line, "denied") for line in DENIED.strip().split("\n")),
        *((line, "in doubt") for line in IN_DOUBT.strip().split("\n")),
        *((line, "clear") for line in CLEAR.strip().split("\n")),
        ("\\[[ \nrm a\n", "denied"),
        ("<<<x case a in \nrm a\na) ", "denied"),
        ("sh <<EOF\nrm a\nEOF", "denied"),
        ("cat <<EOF\n$(rm a)\nEOF", "denied"),
        ("python3 - <<'EOF'\nimport os\nos.system('rm a')\nEOF", "in doubt"),
        ("cat > notes.md <<'EOF'\n* It's done\n$x\nrm is denied\nEOF\nls", "clear"),
        ("git commit -m \"$(cat <<'EOF'\nDon't (ever) fail\nEOF\n)\"", "clear"),
        ("$(" * 20_000, "in doubt"),
        ("{a,b}" * 10_000, "in doubt"),
        ("eval " * 5_000 + "true", "in doubt"),
        ("ssh su watch eval " * 2_000 + "x 'a b'", "in doubt"),
        ("sudo --a " * 5_000 + "true", "in doubt"),
        ("echo a | sh;" * 5_000, "in doubt"),
    ],
    ids=lambda value: value[:50],
)
def test_a_denied_program_is_found_or_doubted_and_everyday_lines_are_clear(line, expected):
    assert verdict(line) == expected


@pytest.mark.parametrize(
    ("line", "syntax", "expected"),
    [
        ("Remove-Item a", "powershell", "denied"),
        ("DEL a", "powershell", "denied"),
        ("& $program a", "powershell", "in doubt"),
        ("$files = Get-ChildItem; $files.Count", "powershell", "clear"),
        ("ls\n", "keys", "clear"),
        ("r", "keys", "in doubt"),
        ("\x1b[A\n", "keys", "in doubt"),
    ],
)
def test_powershell_and_typed_keys_hide_no_denied_program(line, syntax, expected):
    assert verdict(line, ["rm"], syntax) == expected


PIECES = [
    *("bad ", "ok ", "b", "ad", "{b,}ad ", "x=b", "$x", "${x}ad ", "eval ", "command ", "echo ", " ", ";", "|", "&&"),
    *("\n", "'", '"', "\\", "#", "$(", ")", "`", "(", "{ ", "; }", "<<E\n", "\nE\n", "${y:-", "}", "((", "))", "[[ "),
    *(" ]]", "case a in ", "a) ", ";;", " esac", "if ", "; then ", "; fi", "! ", "x[", "]", "=", "$'", "<<<"),
]


@pytest.mark.needs("bash")
@settings(max_examples=250)
@given(st.lists(st.sampled_from(PIECES), max_size=6), st.lists(st.sampled_from(PIECES), max_size=6))
def test_a_line_that_runs_a_denied_command_in_bash_is_never_clear(before, after):
    line = "".join([*before, "bad ", *after])
    if verdict(line, ["bad"]) == "clear":
        spy = "PATH=/nonexistent; exec 3>&1 >/dev/null; ok() { :; }; bad() { echo ran >&3; }\n"
        assert not subprocess.run(["bash", "-c", spy + line], stdin=subprocess.DEVNULL, capture_output=True).stdout


def user_who_answers(answer, questions):
    async def ask(session, question):
        questions.append(question.text)
        return answer

    return plugin(lambda ctx: ctx.user.register(["test"], SimpleNamespace(ask=ask)), "user")


@pytest.mark.needs("bash")
@pytest.mark.parametrize(("answer", "is_left"), [(None, True), ("yes", False)])
async def test_a_line_in_doubt_is_asked_about_even_with_approve_all(box, answer, is_left):
    file, questions = box.write("a", ""), []
    flags = {"set": ["approvals.deny.command=[rm]", "user.disabled=true"], "approve": "all"}
    await use(calls("bash", command="x=r; ${x}m a"), plugins=[user_who_answers(answer, questions)], **flags)
    assert file.exists() == is_left and "could stand for `rm`" in questions[0]


@pytest.mark.needs("bash")
async def test_a_shell_script_is_read_before_it_is_run(box):
    box.write("a", ""), box.write("bad.sh", "rm a"), box.write("good.sh", "$SHELL --version || true")
    box.write("outer.sh", ". ./bad.sh")
    lines = ["bash good.sh", "source good.sh", "sh bad.sh", "sh outer.sh", "cp bad.sh good.sh; sh good.sh"]
    lines += ["chmod +x bad.sh && ./bad.sh", "chmod +x good.sh && ./good.sh && cat good.sh && sh good.sh"]
    lines += ["cat > new.sh <<'EOF'\necho hi\nEOF\nbash new.sh", "echo 'rm a' > other.sh; sh other.sh"]
    lines += ["BASH_ENV=./bad.sh bash -c true", "chmod +x outer.sh; ./outer.sh"]
    results = await play(
        [calls("bash", command=line) for line in lines], set="approvals.deny.command=[rm]", approve="all"
    )
    assert [result.is_error for result in results] == [
        False,
        False,
        True,
        True,
        True,
        True,
        False,
        False,
        True,
        True,
        True,
    ]
    assert (box.work / "a").exists()


@pytest.mark.needs("bash")
async def test_a_script_that_the_line_replaces_is_in_doubt_even_if_another_script_names_it(box):
    box.write("a", ""), box.write("bad.txt", "rm a"), box.write("first.sh", "sh second.sh"), box.write("second.sh", ":")
    line = "sh first.sh; cp bad.txt second.sh; sh second.sh"
    result = await use(calls("bash", command=line), set="approvals.deny.command=[rm]", approve="all")
    assert "second.sh cannot be read beforehand" in result.text and (box.work / "a").exists()


ALLOWING = {
    "approvals.allow": {
        "command": ["echo", "head", "grep", "cd", "git diff", "sort", "xargs", "sed"],
        "read": ["../docs"],
    },
    "approvals.deny": {"read": ["secrets", "config/prod.txt"], "write": ["*.lock"]},
}


@pytest.fixture
def project(box):
    for name in (".env", "secrets/db.txt", "config/prod.txt", "../other/a.txt", "../home/.seamline/notes", "uv.lock"):
        box.write(name, "hidden-value")
    for name in ("src/a.py", "a.txt", "../docs/a.md", ".gitignore"):
        box.write(name, ".env\nsecrets\n")
    (box.work / "innocent").symlink_to(".env")
    return box


ASKED = """
head .env
head innocent
head .e*
head */db.*
head ~/.seamline/notes
head ../other/a.txt
head src/../../other/a.txt
head secrets/db.txt
cd config && head prod.txt
cd && head .seamline/notes
echo a; grep -f.env a.txt
grep -r hidden
grep -rn hidden config
git diff --no-index .env a.txt
git diff --output=uv.lock
git diff --output ../docs/a.md
sort -o uv.lock a.txt
sort -ouv.lock a.txt
sort -o .git/config a.txt
echo .env | xargs head
git diff ../docs .
grep -r -e hidden -e value
sed 'r ../other/a.txt' a.txt
echo secrets/*
"""


@pytest.mark.needs("bash", "git")
async def test_an_allowed_command_that_names_a_private_denied_or_outside_path_is_asked_about(project):
    lines, questions = ASKED.strip().split("\n"), []
    flags = {"set": ALLOWING | {"user.disabled": True}, "plugins": [user_who_answers("no", questions)]}
    results = await play([calls("bash", command=line) for line in lines], **flags)
    assert [line for line, result in zip(lines, results, strict=True) if "did not allow" not in result.text] == []
    assert "may hold secrets" in questions[0]


@pytest.mark.needs("bash")
async def test_an_allowed_command_with_ordinary_paths_just_runs(project):
    lines = ["head a.txt src/*.py", "head uv.lock", "head ../docs/a.md", "grep -rn env src", "echo /etc .env"]
    lines += ["cd src && sort -o b.py a.py /dev/null", "grep -c https://example.com/a.key a.txt; echo"]
    lines += ["sed -n '/x/p' a.txt", "grep -c /api/users a.txt; grep -c // a.txt; grep -c secrets a.txt"]
    lines += ["cd src && head ../a.txt", "grep -rn env --include=*.py ."]
    results = await play([calls("bash", command=line) for line in lines], set=ALLOWING)
    assert [line for line, result in zip(lines, results, strict=True) if result.is_error] == []


@pytest.mark.needs("bash")
async def test_a_persistent_shell_is_judged_from_the_folder_that_it_has_entered(project):
    steps = [calls("persistent_bash", command=line) for line in ("cd config", "head prod.txt")]
    entered, read = await play(*steps, set=ALLOWING, patch="terminals")
    assert not entered.is_error and "Not allowed" in read.text


@pytest.mark.needs("bash")
async def test_approve_all_does_not_say_yes_to_a_line_that_names_a_denied_path(project):
    lines = ["cat secrets/db.txt", "cat < config/prod.txt", "echo x > uv.lock", "echo x | tee uv.lock"]
    lines += [
        "git restore uv.lock",
        "sed -i s/a/b/ uv.lock",
        "grep -r hidden .",
        "f=secrets/db.txt; cat $f",
        "wc uv.lock .env",
    ]
    results = await play([calls("bash", command=line) for line in lines], set=ALLOWING, approve="all")
    assert [result.is_error for result in results] == [True] * 8 + [False]


async def test_a_confined_world_that_cannot_enforce_path_rules_asks():
    launcher = SimpleNamespace(spawn=lambda *_: pytest.fail("it ran"), confined=True)
    jail = plugin(lambda ctx: ctx.subprocess.register(["jail"], launcher), "subprocess")
    rules = ["subprocess.disabled=true", "approvals.deny.read=[secrets]"]
    assert "cannot hold commands to" in (await use(calls("bash", command="make"), plugins=[jail], set=rules)).text


@pytest.mark.parametrize("is_repository", [True, False])
@pytest.mark.parametrize("rule", ["config/prod.txt", "./config/*.txt", "config", "config/", "**/config/prod.txt"])
@pytest.mark.parametrize(("start", "path"), [("config", "prod.txt"), ("src", "../config/prod.txt")])
async def test_a_deny_path_holds_when_the_run_starts_in_a_subfolder(project, is_repository, rule, start, path):
    if is_repository:
        project.write(".git/HEAD", "")
    flags = {"set": {"approvals.deny.read": [rule]}, "cwd": project.work / start, "approve": "all"}
    assert "denies it" in (await use(calls("read", path=path), **flags)).text


async def test_the_folders_above_a_repository_are_not_its_own(box):
    box.write("build/app/.git/HEAD", ""), box.write("build/app/a", "text")
    rules = {"approvals.deny.read": ["build", "build/app"]}
    assert (await use(calls("read", path="a"), set=rules, cwd=box.work / "build/app")).text == "text"


BRANCH = "plugins: [{id: far, isolate: [fs], prefix: far_, plugins: [{name: fs-local, id: f}, {name: tool-fs, id: t}]}]"


@pytest.mark.parametrize(("tool", "is_local"), [("read", True), ("far_read", True), ("far_read", False)])
@pytest.mark.parametrize(
    ("rule", "path", "is_denied"),
    [
        ("linked/prod.txt", "../config/prod.txt", True),
        ("~/linked", "../config/prod.txt", True),
        ("*/prod.txt", "../config/prod.txt", True),
        ("other/a.txt", "../../other/a.txt", False),
    ],
)
async def test_a_deny_rule_follows_links_and_stops_at_the_repository_in_a_branch(
    project, monkeypatch, tool, is_local, rule, path, is_denied
):
    monkeypatch.setattr(Local, "is_local", is_local)  # Another machine may share this machine's disk.
    project.write(".git/HEAD", "")
    for folder in (project.work, project.home):
        (folder / "linked").symlink_to(project.work / "config")
    flags = {"patch": project.work / patch(BRANCH), "set": {"approvals.deny.read": [rule]}, "approve": "all"}
    result = await use(calls(tool, path=path), cwd=project.work / "src", **flags)
    assert ("denies it" if is_denied else "hidden-value") in result.text


@pytest.mark.parametrize("tool", ["read", "far_read"])
@pytest.mark.parametrize("is_local", [True, False])
async def test_a_link_on_this_machine_widens_an_allow_rule_only_on_this_machine(project, monkeypatch, tool, is_local):
    monkeypatch.setattr(Local, "is_local", is_local)
    (project.home / "linked").symlink_to(project.work.parent / "other")
    flags = {"patch": patch(BRANCH), "set": {"approvals.allow.read": ["~/linked"]}}
    result = await use(calls(tool, path="../other/a.txt"), **flags)
    assert ("hidden-value" if is_local else "nobody has approved") in result.text


GOVERNING = """rules.yaml plugin.py settings.json hooks/guard.py link-to-rules .bashrc .config/fish/config.fish
dotfiles/zshrc .husky/pre-commit my-hooks/pre-push shared.gitconfig scripts/clean.sh scripts/linked bare/HEAD
scripts/called.sh hooks/json.py hooks/helper.py hooks/deeper/a.py dotfiles/aliases.sh"""


@pytest.mark.needs("bash", "git")
async def test_file_tools_ask_before_they_change_what_governs_the_run_or_what_git_or_a_shell_runs(box):
    box.run("init", program="git")
    config = {"core.hooksPath": "my-hooks", "include.path": "../shared.gitconfig", "filter.a.clean": "scripts/clean.sh"}
    for key, value in config.items():
        box.run("config", key, value, program="git")
    for name in ("dotfiles/zshrc", "scripts/clean.sh", "scripts/linked", "hooks/guard.py"):
        box.write(name, "")
    (box.home / ".zshrc").symlink_to(box.work / "dotfiles/zshrc")
    (box.work / ".git/hooks").mkdir(exist_ok=True)
    (box.work / "my-hooks").mkdir()
    (box.work / "my-hooks/pre-commit").symlink_to("../scripts/linked")
    box.write("scripts/called.sh", ""), box.write("my-hooks/post-merge", "exec ./scripts/called.sh")
    box.write("hooks/guard.py", "import os, helper"), box.write("hooks/helper.py", "from deeper import a")
    box.write("../home/.profile", '[ -f x ] && . "$HOME/link/aliases.sh"')
    (box.home / "link").symlink_to(box.work / "dotfiles")
    (box.work / "link-to-rules").symlink_to("rules.yaml")
    hook = {"type": "command", "command": 'python3 "$CLAUDE_PROJECT_DIR"/hooks/guard.py >> hook.log'}
    box.write("settings.json", json.dumps({"hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [hook]}]}}))
    box.write("plugin.py", "from seamline import hookimpl\n@hookimpl\ndef apply(ctx): pass")
    rules = patch(
        "plugins: [{name: ./plugin.py}, {name: hooks-claude-code, config: {file: settings.json}}]", "rules.yaml"
    )

    paths = [*GOVERNING.split(), "src/a.py", "scripts/other.sh", "hooks/unused.py", "hook.log"]
    results = await play([calls("write", path=path, content="x") for path in paths], patch=rules)
    refused = [path for path, result in zip(paths, results, strict=True) if "Not allowed to write" in result.text]
    assert refused == GOVERNING.split()


@pytest.mark.parametrize("rule", ["./**", "./", ".", ".*"])
async def test_an_allow_rule_for_the_workspace_covers_its_private_files_and_nothing_above(box, rule):
    box.write(".env", "inner-value")
    box.write("../beside.txt", "outer-value")
    outside = calls("read", path="../beside.txt"), calls("grep", pattern="value", path="..")
    inner, *outer = await play(calls("read", path=".env"), *outside, set={"approvals.allow.read": [rule]})
    assert "inner-value" in inner.text
    assert ["Not allowed" in each.text for each in outer] == [True, True]


async def test_a_git_in_the_workspace_is_not_run_to_find_what_git_runs(box, monkeypatch):
    box.write(".git/HEAD", "ref: refs/heads/main")
    box.write(".venv/bin/git", f"#!/bin/sh\n: > '{box.root}/ran'").chmod(0o755)
    monkeypatch.setenv("PATH", f"{box.work}/.venv/bin:{box.env['PATH']}")
    assert not (await use(calls("write", path="a.txt", content="x"))).is_error
    assert not (box.root / "ran").exists()


@pytest.mark.needs("bash", "git")
async def test_an_allowed_git_does_not_show_the_changes_of_a_denied_file(box):
    box.write("secrets/db.txt", "old"), box.write("a.txt", "old"), box.write(".npmrc", "a=b")
    for words in (["init"], ["add", "."], ["-c", "user.name=t", "-c", "user.email=t@example.com", "commit", "-m", "a"]):
        box.run(*words, program="git")
    box.write("a.txt", "new"), box.write(".npmrc", "a=c")

    async def refused(*lines):
        rules = ["approvals.allow.command=[git]", "approvals.deny.read=[secrets]"]
        return [result.is_error for result in await play([calls("bash", command=line) for line in lines], set=rules)]

    assert await refused("git diff", "git log", "git show --stat", "git show", "git log -p -n 1") == [0, 0, 0, 1, 1]
    box.write("secrets/db.txt", "new")
    assert await refused("git diff a.txt", "git diff", "git diff HEAD -- '*.txt'") == [0, 1, 1]
