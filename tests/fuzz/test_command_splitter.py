import shlex
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuzz.mutations import examples
from seamline.command_lines import every_command, plain_commands

# No piece names a program, and none can make a path outside the test's folder.
PIECES = [
    *("a", "b", "a ", "b ", " ", "\t", "2", "é", "-", "=", "+=", "*", "?", "~", "!", "! ", ",", "..", "#", " #"),
    *(";", "&", "&&", "|", "||", "|&", "\n", "\r", "\\", "\\\n", "'", '"', "''", "';'", '"\\""', "$", "$(", "`"),
    *("(", ")", "{", "}", "{a,b}", "{1..2}", "[", "a[", "]", "]="),
    *("<", ">", "2>&1", ">&2", ">/dev/null ", "</dev/null"),
]
pieces = st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join)
lines = st.builds("".join, st.tuples(st.sampled_from(["", "a", "a "]), pieces, st.sampled_from(["", ";b", "\nb"])))
SPY = r"""
PATH=nowhere HOME='~' PWD='~+'; exec 3>&1 >/dev/null
command_not_found_handle() { local IFS=$'\1'; local all="$*"; echo "${all//$'\n'/$'\2'}" >&3; return STATUS; }
"""


def ran_by_bash(line, status):
    """Return the words of each command that bash tries. Bash finds no program, and each command exits with `status`."""
    script = SPY.replace("STATUS", str(status)) + line
    said = subprocess.run(["bash", "-c", script], stdin=subprocess.DEVNULL, capture_output=True).stdout.decode()
    return [each.replace("\2", "\n").split("\1") for each in said.split("\n")[:-1]]


@pytest.mark.needs("bash")
def test_the_spy_sees_what_bash_runs():
    assert ran_by_bash("a 'b\n' '' || b; a", 0) == [["a", "b\n", ""], ["a"]]


@pytest.mark.needs("bash")
@examples(30)
@given(lines.filter(plain_commands), st.sampled_from([0, 1]))
def test_a_plain_line_runs_only_the_commands_that_were_found_in_it(line, status):
    found = plain_commands(line)
    for words in ran_by_bash(line, status):
        assert any(["!"] * (len(each) - len(words)) + words == each for each in found), found
        assert words[0] == "!" or "=" in words[0] or words in every_command(line)


@pytest.mark.parametrize("line", ["git[ #]; rm x", "git[0]=1 rm x", "git\\\n=1 rm x", "! git[ #]; rm x", "{rm,x}"])
def test_a_command_that_hides_behind_an_index_or_in_braces_is_found(line):
    assert plain_commands(line) is None
    assert ["rm", "x"] in every_command(line)


@pytest.mark.parametrize("line", ["git diff HEAD@{1}..HEAD@{2}", "jq '{a,b}' a[0]=1", "find . -exec ls {} +"])
def test_braces_and_brackets_that_bash_leaves_alone_are_plain(line):
    assert plain_commands(line) == [shlex.split(line)]
