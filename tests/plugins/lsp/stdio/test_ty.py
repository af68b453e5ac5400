"""The tool, with a real language server."""

import os
import shutil

import pytest

from rig.agent import play, problems
from rig.box import PYTHON
from seamline.testing import calls

TY = {"lsp.servers.python.command": [str(PYTHON.with_name("ty")), "server"], "lsp.servers.python.settle": 0}
LIB = 'def greet(name: str) -> str:\n    """Says hello."""\n    return name\n'
MAIN = 'from lib import greet\n\nprint("😀😀😀😀", greet("a"))\n'
GREET = {"path": "main.py", "line": 3, "symbol": "greet"}


@pytest.fixture(autouse=True)
def project(box):
    box.write("lib.py", LIB)
    box.write("main.py", MAIN)


def lsp(action, path="main.py", **more):
    return calls("lsp", action=action, path=path, **more)


def bash(command):
    return calls("bash", command=command)


async def answers(*replies, patches=(), approve="all", **settings):
    results = await play(*replies, patch=["lsp", *patches], set=TY | settings, approve=approve)
    return [result.text for result in results]


async def test_calls_side_by_side_answer_each_action(box):
    box.write("a b/é #1%.py", "from lib import greet\nclass Greeter:\n    def go(self): greet(1)\n")
    odd = "a b/é #1%.py"
    definition, references, hover, symbols, search, clean, faulty = await answers(
        [
            *(lsp(action, **GREET) for action in ("definition", "references", "hover")),
            lsp("symbols", odd),
            lsp("symbols", ".", symbol="greet"),
            lsp("diagnostics"),
            lsp("diagnostics", odd),
        ]
    )
    assert definition == "lib.py:1: def greet(name: str) -> str:"
    places = [line.rsplit(": ", 1)[0] for line in references.splitlines()]
    assert f"{odd}:1" in places and places[-2:] == ["main.py:1", "main.py:3"]
    assert "def greet(name: str) -> str" in hover and "Says hello." in hover
    assert (
        symbols == f"{odd}:2: class Greeter:  [class Greeter]\n{odd}:3: def go(self): greet(1)  [method go in Greeter]"
    )
    assert search == f"{definition}  [function greet]\n{odd}:2: class Greeter:  [class Greeter]"
    assert clean == "No problems found in main.py."
    assert faulty.startswith(f"{odd}:3: def go(self): greet(1)  [error invalid-argument-type: ")


async def test_a_bom_and_other_line_endings_change_nothing(box):
    for name, ending in {"crlf": "\r\n", "cr": "\r"}.items():
        text = "import lib; lib.greet\n\x0c\nx = '\u2028'; y = lib.greet\n".replace("\n", ending)
        box.write(f"{name}.py", text.encode("utf-8-sig"))
    asked = [lsp("definition", path, line=n, symbol="lib.greet") for path in ("crlf.py", "cr.py") for n in (1, 3)]
    assert await answers(asked) == ["lib.py:1: def greet(name: str) -> str:"] * 4


async def test_diagnostics_follow_what_tools_and_commands_change():
    check = lsp("diagnostics")
    results = await answers(
        *(check, calls("edit", path="lib.py", old="name: str", new="name: int")),  # The server never had it open.
        *(check, bash("""echo 'from lib import greet; greet(1)' > main.py""")),
        *(check, lsp("symbols", "lib.py")),
        *(check, bash("rm lib.py")),
        *(check, bash("echo 'def greet(n): ...' > lib.py")),
        check,
    )
    first, mistyped, mended, _, missing, back = results[::2]
    assert first == mended == back == "No problems found in main.py."
    assert "Expected `int`" in mistyped and "Cannot resolve imported module" in missing


@pytest.mark.long
async def test_a_package_is_seen_once_it_is_installed(box):
    box.run("-m", "venv", "--without-pip", ".venv", program=PYTHON)
    box.write(".gitignore", ".venv\n")
    box.write("main.py", "import newcomer\n")
    install = bash("cd .venv/lib/*/site-packages && touch newcomer.py")
    before, _, after = await answers(lsp("diagnostics"), install, lsp("diagnostics"))
    assert "Cannot resolve imported module" in before and after == "No problems found in main.py."


async def test_nothing_of_a_private_or_denied_file_is_shown(box):
    box.write("vault.py", 'from lib import greet\nTOKEN = "hunter2"; greet(TOKEN)\n')
    box.write(".aws/keys.py", 'from lib import greet\ngreet("hunter2")\n')
    box.write("use.py", "from vault import TOKEN\n")
    os.symlink("vault.py", "alias.py")
    token = {"path": "use.py", "line": 1, "symbol": "TOKEN"}
    results = await answers(
        [
            *(lsp("references", **GREET), lsp("definition", **token), lsp("hover", **token)),
            *(lsp("symbols", ".", symbol="TOKEN"), lsp("symbols", "alias.py"), lsp("diagnostics", ".aws/keys.py")),
        ],
        approve="none",
        **{"approvals.deny.read": ["vault.py"], "approvals.allow.command": [f"{PYTHON.with_name('ty')} server"]},
    )
    references, definition, hover, search, through_link, private = results
    assert "hunter2" not in "".join(results)
    assert "main.py:3" in references and "vault" not in references and "keys" not in references
    assert definition == "[Left out: 1 result in files that are private or denied.]"
    assert hover.startswith("Not shown") and search == "No symbols found."
    assert through_link.startswith("Not allowed") and private.startswith("Not allowed")


async def test_a_library_is_pointed_at_and_quoted_only_if_it_may_be_read(box):
    (box.root / "vendor").mkdir()
    (box.work / "lib.py").rename(box.root / "vendor/lib.py")
    box.write("ty.toml", '[environment]\nextra-paths = ["../vendor"]\n')
    rules = {"approvals.allow.command": [f"{PYTHON.with_name('ty')} server"]}
    place, hover = await answers([lsp("definition", **GREET), lsp("hover", **GREET)], approve="none", **rules)
    assert place == f"{box.root}/vendor/lib.py:1: [outside the workspace; read it to see the line]"
    assert "Says hello." in hover
    assert await answers(lsp("definition", **GREET)) == [f"{box.root}/vendor/lib.py:1: def greet(name: str) -> str:"]


async def test_a_server_does_not_start_without_approval(box):
    [refusal] = await answers(lsp("diagnostics"), approve="none", **{"lsp.servers.python.command": ["touch", "ran"]})
    assert "Not allowed to run `touch ran`: a language server may run code" in refusal
    assert not (box.work / "ran").exists()


@pytest.mark.long
@pytest.mark.needs("bwrap")
async def test_in_the_sandbox_a_server_starts_unasked(box):
    shutil.copy(PYTHON.with_name("ty"), "ty")  # Where it is installed may be hidden.
    box.write("len.py", "len([])\n")
    definition, hover = await answers(
        [lsp("definition", **GREET), lsp("hover", "len.py", line=1, symbol="len")],
        patches=["sandbox"],
        approve="none",
        **{"lsp.servers.python.command": ["./ty", "server"]},
    )
    assert definition == "lib.py:1: def greet(name: str) -> str:" and "def len(" in hover


async def test_a_bad_call_says_what_to_do_instead(box):
    box.write("notes.txt", "greet\n")
    box.write("wide.py", LIB.encode("utf-16"))
    box.write("docs/a.txt", "")
    with open("huge.py", "wb") as huge:
        huge.truncate(9 << 20)
    expected = [
        (lsp("hover", line=2, symbol="greet"), "is not on line 2, which is ``. The nearest lines that have it: 1, 3."),
        (lsp("hover", line=9, symbol="gree"), "The file has only 3 lines. No line has it."),
        (lsp("hover", **GREET, occurrence=2), "only 1 time"),
        (lsp("definition", symbol="greet"), "needs line"),
        (lsp("definition", line=3, symbol=" "), "needs line"),
        (lsp("symbols", "gone.py"), "gone.py does not exist"),
        (lsp("diagnostics", "."), "one source file"),
        (lsp("symbols", "."), "give symbol"),
        (lsp("symbols", "docs", symbol="a"), "No language server is set for any file in docs"),
        (lsp("symbols", "notes.txt"), "No language server is set for notes.txt, only for: *.py *.pyi"),
        (lsp("symbols", "wide.py"), "UTF-16"),
        (lsp("symbols", "huge.py"), "over 8 MiB"),
    ]
    results = await play([call for call, _ in expected], patch="lsp", set=TY)
    for result, (_, advice) in zip(results, expected, strict=True):
        assert result.is_error and advice in result.text


async def test_a_missing_server_matters_only_to_its_own_files(box):
    box.write("main.go", "package main\n")
    asked = [lsp("diagnostics", "main.go"), lsp("symbols", ".", symbol="greet")]
    go, search = await answers(asked, **{"lsp.servers.go.command": ["no-gopls"]})
    assert "no-gopls: No such file" in go and "go install" in go and "lsp.servers.go.command" in go
    assert search.startswith("lib.py:1: ") and "[Not searched: The go language server cannot be started" in search


@pytest.mark.parametrize(
    ("server", "complaint"),
    [
        ('{command: [x], languages: {python: ["*.py"]}}', '"python" and "own" both serve *.py'),
        ('{command: [x], languages: {zig: ["src/*.zig"]}}', "the name of a file"),
        ("{command: [x]}", "languages"),
    ],
)
def test_a_mistake_in_a_server_is_found_at_once(server, complaint):
    assert complaint in problems(f"extends: lsp\nplugins: [{{id: lsp, config: {{servers: {{own: {server}}}}}}}]")


@pytest.mark.long
def test_doctor_says_which_servers_are_installed(box):
    flags = [f"--set=lsp.servers.python.command=[{PYTHON.with_name('ty')}]", "--set=lsp.servers.go.command=[no-gopls]"]
    report = box.run("doctor", "--patch", "lsp", "--patch", "mock", *flags).stdout
    present, missing = report.split("not installed:")
    assert "python (" in present and "go (no-gopls)" in missing
