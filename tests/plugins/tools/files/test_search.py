"""`grep` and `glob` find what is there, or say what they left out."""

import os
import re
import subprocess

import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st

from rig.agent import middleware, play, use
from rig.worlds import world  # noqa: F401
from seamline.machine import searching
from seamline.testing import calls
from seamline.world.files import translate_for_re
from seamline_plugins.fs.local import Local

MARKED = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
SHORTER, WIDER = "[Try a shorter pattern, such as one word", "[Try a wider pattern. **/* lists every file.]"


def grep(pattern="needle", **more):
    return calls("grep", pattern=pattern, **more)


@pytest.mark.needs("git")
async def test_each_world_finds_the_same(box, world):  # noqa: F811
    files = {
        ".gitignore": "*.json\nbuild/\n" + "*a" * 12 + "*b\n",
        "sub/" + "a" * 60: "",
        "tracked.json": "needle",
        "local.json": "needle",
        "build/out": "needle",
        ".env": "needle",
        "wide.txt": "x\r\nneedle é\r\n".encode("utf-16"),
        "app.log": b"needle\n\0\n",
        "logo.png": b"\x89PNG\0",
        "long.py": "value = compute(argument)\n" * 20_000 + "# password\npassword = 1\n",
    }
    for name, content in files.items():
        box.write(name, content)
    subprocess.run("git init -q && git add -f tracked.json", shell=True, check=True)
    ignored = "Ignored by git: build/, local.json. To look in one, give it as path."
    wanted = [
        (
            grep(),
            "tracked.json:1:needle\nwide.txt:2:needle é\n"
            "[Binary files that match: app.log. For the lines of one, give it as path.]",
        ),
        (grep("absent"), f"[Not searched. {ignored} Private: .env.]\nNothing else matches.\n{SHORTER}.]"),
        (grep(path="app.log"), "app.log:1:needle"),
        (grep(path="local.json"), "local.json:1:needle"),
        (grep(r"^[^[:space:]]+ \p{Ll}$", path="wide.txt"), "wide.txt:2:needle é"),
        (grep("^[^#]*password", include="./*.py"), "long.py:20002:password = 1"),
        (grep(include="./*.png"), f"No matches.\n{SHORTER}, or leave out path and include.]"),
        (calls("glob", pattern="**/*.json"), "tracked.json"),
        (calls("glob", pattern="**/l*.json"), f"[Not listed. {ignored}]\nNothing else matches.\n{WIDER}"),
        (calls("glob", pattern="*a" * 12 + "*b", path="sub"), f"No matches.\n{WIDER}"),
    ]
    results = await play([call for call, _ in wanted], **world)
    assert [result.text for result in results] == [text for _, text in wanted]


@pytest.mark.parametrize("content", [b"needle", b"other", b"needle\0", b"other\0", b"\xe9", b"a" * 60 + b"!"])
async def test_the_note_on_private_and_denied_files_is_the_same_whatever_they_hold(box, monkeypatch, content):
    monkeypatch.setattr("seamline_plugins.fs.local.SECONDS_PER_SEARCH", 0.02)
    monkeypatch.setenv("SEAMLINE_HOME", str(box.root / "state"))
    box.write(".env", content), box.write("secrets/name", content)
    result = await use(grep(r"needle|é|(a|aa)+\1$"), set="approvals.deny.read=[secrets]")
    assert (
        result.text == f"[Not searched. Private: .env. Files that a rule denies.]\nNothing else matches.\n{SHORTER}.]"
    )


async def test_a_link_is_told_of_unless_what_it_leads_to_is_searched(box):
    box.write("sub/a.txt", "needle"), box.write("../outside/b", "needle"), os.mkfifo("pipe")
    for name, target in {"near": "sub", "same": "sub/a.txt", "far": "../outside", "file": "../outside/b"}.items():
        os.symlink(target, name)
    everywhere, named, pipe = await play([grep(), grep(path="same"), grep(path="pipe")])
    assert everywhere.text.startswith(
        "sub/a.txt:1:needle\n[Not searched. Links: far/, file. To look in one, give it as path. Unreadable: pipe."
    )
    assert named.text == "sub/a.txt:1:needle" and pipe.is_error


@pytest.mark.parametrize(
    ("content", "call", "said"),
    [
        (b"x\n" * 99 + b"\0needle", grep(), "Binary files that match: f."),
        (b"x\n" * 99 + b"\0\n" + b"x\n" * 99 + b"needle", grep(), "f:200:needle"),
        (b"x\n" * 99 + b"\0\n" + b"x\n" * 99 + b"needle", grep(path="f"), "f:200:needle"),
        ("needle".encode("utf-16-le"), grep(path="f"), "f:1:needle"),
        *(("\ufeffneedle é".encode(codec), grep("^needle é$"), "f:1:needle é") for codec in MARKED),
        (b"\0" * 2000, grep(), "Too large: f."),
        (b"x" * 197 + b"needle", grep(), "xneedle"),
        (b"x" * 2000 + b"needle", grep(), "Too large: f."),
        ("café".encode("latin-1"), grep("café"), "Not UTF-8"),
        (b"a\nb\n", grep(r"a\nb"), "Each line is searched alone"),
        (b"needle", grep(include="*.c,*.h"), 'No file in . matches include="*.c,*.h"'),
        (b"needle", grep(include="{a,b}" * 30), "the glob is too large"),
        (b"needle", calls("glob", pattern="{a,b}" * 30), "the glob is too large"),
    ],
    ids=range(17),
)
async def test_what_is_hard_to_search_is_found_or_told_of(box, monkeypatch, content, call, said):
    for name, limit in {"BLOCK_CHARACTERS": 100, "MAX_LINE_CHARACTERS": 1000, "MAX_BINARY_BYTES": 1000}.items():
        monkeypatch.setattr(searching, name, limit)
    box.write("f", content)
    assert said in (await use(call)).text


async def test_brackets_in_a_glob_also_match_themselves(box):
    box.write("app/[id]/page.tsx", "needle")
    assert (await use(calls("glob", pattern="app/[id]/*.tsx"))).text == "app/[id]/page.tsx"


async def test_a_provider_with_no_scan_still_serves_the_tools(box, monkeypatch):
    monkeypatch.delattr(Local, "scan")
    box.write("a.py", "needle"), box.write(".env", "needle"), box.write("blob", b"\0")
    found, named, listed = await play([grep(), grep(path="blob"), calls("glob", pattern="*.py")])
    assert found.text == "a.py:1:needle"
    assert "Binary or UTF-16: blob" in named.text and listed.text == "a.py"


PARTS = re.split(
    " ",
    r"a b ^ $ . .* \s \s* \S \b \B [ab] "
    r"[^a] [^]a]* [^-b]+ [a[^] \[^a] a+ b? | \A \Z (?!\s) (?<!\s) \W* (?:a|\s)+ \s*+",
)


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PARTS), min_size=1, max_size=4).map("".join), st.text("ab \n", min_size=1, max_size=9))
def test_a_search_finds_the_lines_that_match_alone(pattern, text):
    quicker, compiled = searching.to_block_pattern(pattern), regex.compile(pattern)
    found = searching._search_block(text, regex.compile(quicker or pattern, regex.MULTILINE).search, bool(quicker))
    lines = list(enumerate(text.removesuffix("\n").split("\n")))
    assert list(filter(None, found)) == [line for line in lines if compiled.search(line[1])]


@pytest.mark.parametrize("pattern", [r"[[:alpha:]_]", r"[^][:digit:]]", r"\PL", r"[\p{Lu}[]", r"\[:alpha:]", r"[a||b]"])
def test_other_worlds_read_a_class_as_this_one_does(pattern):
    text = "aZé_ 9٣[]|:p\\[:alpha:]"
    assert re.findall(translate_for_re(pattern), text) == regex.findall(pattern, text)


async def test_the_files_after_the_last_listed_one_are_still_searched(box, world, monkeypatch):  # noqa: F811
    monkeypatch.setattr("seamline_plugins.tools.files.scan.MAX_LISTED", 0)
    box.write("a", "other"), box.write("b", "needle"), box.write("c/.env", "needle"), box.write("d", b"\0needle")
    [result] = await play([grep()], **world)
    assert result.text.startswith("b:1:needle\n[Binary files that match: d.") and ".env" not in result.text


async def test_a_miss_among_very_many_files_names_the_nearest_private_files(box, monkeypatch):
    monkeypatch.setattr("seamline_plugins.tools.files.scan.MAX_PERMITS", 1)
    box.write(".env", "needle"), box.write(".deep/.env", "needle")
    assert (await use(grep())).text.startswith("[Not searched. Private: .env. Any other private or denied files.]")


async def test_a_search_that_finds_something_asks_only_about_the_files_that_match(box):
    asked = []

    async def count(permit, next):
        asked.append(os.path.basename(permit.target))
        return await next(permit)

    box.write("a.txt", "needle"), box.write("b.txt", "other")
    assert (await use(grep(), plugins=[middleware("sessions/permit", count)])).text == "a.txt:1:needle"
    of_search = asked[len(asked) - asked[::-1].index(box.work.name) :]  # The prompt's listing asks first.
    assert of_search == ["a.txt"]
