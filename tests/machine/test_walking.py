"""A walk lists what real git lists."""

import os
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seamline.machine import walking
from seamline.machine.walking import walk

needs_git = pytest.mark.needs("git")
FILES = [f"{folder}{name}" for folder in ("", "a/", "a/b/", "b/a/a/") for name in ("ab", "c.a", "é", "c ", "[a", "#")]
PIECES = ["a", "b", "c", ".", "*", "?", "[ab]", "[!a]", "[a-c]", "[[:alpha:]]", "é", " ", "\\ ", "[", "\\[", "\\#", "#"]
pieces = st.lists(st.sampled_from(PIECES), min_size=1, max_size=3).map("".join).filter(lambda name: "**" not in name)
globs = st.lists(st.sampled_from(["**", "*", "a", "b"]) | pieces, min_size=1, max_size=3).map("/".join)
lines = st.tuples(st.sampled_from(["", "", "!", "/", "!/"]), globs, st.sampled_from(["", "", "/", "\r"])).map("".join)
rules = st.lists(lines, max_size=5).map("\n".join)


def git(*arguments):
    command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def listed(root):
    return [name for names, state in walk(str(root), None, str(root)) if state == "file" for name in names]


@needs_git
def test_it_ignores_what_git_ignores(box):
    git("init")
    for name in FILES:
        box.write(name, "")
    git("add", "a/b/ab", "é")

    @settings(max_examples=150)
    @given(rules, rules)
    def check(top, nested):
        box.write(".gitignore", f"{top}\n".encode()), box.write("a/.gitignore", f"{nested}\n".encode())
        assert listed(box.work) == sorted(git("ls-files", "-z", "-co", "--exclude-standard").split("\0")[:-1])

    check()


@needs_git
@pytest.mark.parametrize(
    ("start", "then"),
    [
        ("init", "update-index --index-version 4"),
        ("init", "update-index --split-index"),
        ("init", "update-index --skip-worktree out/a"),
        ("init --object-format=sha256", "update-index --index-version 4"),
        ("init --separate-git-dir=../elsewhere", "config core.fsmonitor ./run"),
    ],
)
def test_tracked_files_are_found_in_each_kind_of_index_and_nothing_is_run(box, start, then):
    tracked = ["out/a", f"out/deep/{'long' * 50}", "sub/b.json"]
    for name in [*tracked, "out/other", "sub/other.json"]:
        box.write(name, "")
    box.write(".gitignore", "out\nrun\n.gitignore\n"), box.write("sub/.gitignore", "*")
    box.write("run", "#!/bin/sh\ntouch ran").chmod(0o755)
    git(*start.split()), git("add", "-f", *tracked), git(*then.split())
    assert listed(box.work) == tracked and listed(box.work / "sub") == ["b.json"] and not os.path.exists("ran")


def test_a_pipe_in_place_of_the_rules_or_the_index_is_not_waited_for(box):
    box.write(".gitignore", "b"), box.write("a/b", ""), box.write("a/c", ""), box.write(".git/HEAD", "")
    os.mkfifo("a/.gitignore"), os.mkfifo(".git/index")
    assert listed(box.work) == [".gitignore", "a/.gitignore", "a/c"]


def test_a_path_is_tried_against_few_rules_of_a_huge_file(monkeypatch):
    tried, translate = [], walking.translate
    monkeypatch.setattr(walking, "translate", lambda glob: tried.append(glob) or translate(glob))
    rules = walking.GitIgnore("".join(f"**/out{n}x/*.o\n" for n in range(20_000)).encode())
    assert rules.is_ignored("a/out77x/b.o") and rules.is_ignored("a/b.o") is None and len(tried) == 1
    alike = walking.GitIgnore("".join(f"*a*[{n}]\n" for n in range(20_000)).encode())
    assert alike.is_ignored("aa") is None and len(tried) == 1
