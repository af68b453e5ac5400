"""A search gives the same results with the real ripgrep as without it, and runs only a ripgrep that it can trust."""

import asyncio
import os
import random
import re
import shutil
import time
from contextlib import aclosing, suppress

import pytest
import regex

from rig.agent import play, use
from rig.box import OUTER_ENV
from rig.worlds import world  # noqa: F401
from seamline.fs import glob_matcher
from seamline.machine import Disk, ripgrep, searching, server
from seamline.testing import calls
from seamline.world.files import translate_for_re
from seamline_plugins.fs import local

pytestmark = pytest.mark.needs("rg")

TEXT = [*"aabbkKsiI1_  .-[\t\n\n\r", "\r\n", "ab", *"éÉ\u212a\u017f\u0130\u0131\u0663\u4e2d\u0301\x1c\x85\ufeff😀"]
ATOMS = [
    *"aabbksiK1_ .é中-]\u017f",
    *r"\. \[ \t \w \W \d \D \s \S \xe9 \p{Lu} [ab] [^a] [^\w] [a-z] []a] [[:alpha:]] (a|b1) (?:k|) (?P<n>a)".split(),  # noqa: SIM905
]
REPEATS = [*[""] * 12, "*", "+", "?", "{2}", "{1,2}", "+?"]
OTHERS = ["^", "$", r"\b", r"\b", r"\B", r"\A", r"\Z", "|", "(?!a)", "(?<=a)", r"(a)\1", "a++", "a{e<=1}", "{", "(?s)"]
CODECS = [*["utf-8"] * 6, "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be", "latin-1"]
FOLDERS = ["", "a/", "a/b/", "a-b/", ".hidden/", "ignored/", "-x y/", "é\n/", "\udcff/", ".git/"]


def random_pattern(chance):
    def part():
        return chance.choice(OTHERS) if chance.random() < 0.2 else chance.choice(ATOMS) + chance.choice(REPEATS)

    middle = "".join(part() for _ in range(chance.randint(1, 3)))
    return chance.choice(["", "", "(?i)"]) + chance.choice(["", "", "^", r"\b"]) + middle + chance.choice(["", "", "$"])


def make_random_tree(box, chance):
    box.write(".gitignore", "ignored\n*.log\n"), box.write(".ignore", "*"), box.write(".rgignore", "*")
    for number in range(120):
        text = chance.choice(["", "\ufeff"]) + "".join(chance.choices(TEXT, k=chance.randrange(7)))
        content = text.encode(chance.choice(CODECS), "ignore")
        at = chance.randint(0, len(content))
        content = content[:at] + chance.choice([*[b""] * 12, b"\0", b"\xff", b"\xe4\xb8"]) + content[at:]
        box.write(f"{chance.choice(FOLDERS)}{number}{chance.choice(['.py', '.py', '.log', '.c', ''])}", content)
    box.write("late binary.py", b"-\n" * 40_000 + b"\0")
    os.symlink("a", "link"), os.symlink("../.gitignore", "a/link.py"), os.mkfifo("pipe.py")


@pytest.fixture
def opened(monkeypatch):
    """The files that a search has opened itself. Ripgrep is used from the first file on."""
    paths, open_file = [], searching.open_file
    monkeypatch.setattr(searching, "open_file", lambda path: paths.append(path) or open_file(path))
    monkeypatch.setattr(searching, "MAX_BINARY_BYTES", 1000)
    monkeypatch.setattr(ripgrep, "MIN_FILES", 0)
    return paths


def scan(box, pattern="needle", include="**", finder=local._compile_finder, **options):
    disk = Disk(str(box.work), str(box.home / ".seamline"))
    return disk.scan(str(box.work), glob_matcher(include), None, pattern, finder, **{"ripgrep": True, **options})


async def collect(items):
    return [item async for item in items]


@pytest.mark.long
@pytest.mark.parametrize("seed", range(4))
async def test_ripgrep_changes_no_result(box, opened, monkeypatch, seed):
    rounds = int(OUTER_ENV.get("FUZZ") or 1)
    chance, saved = random.Random(seed if rounds == 1 else None), 0
    make_random_tree(box, chance)
    monkeypatch.setattr(ripgrep, "MIN_FILES", 0 if seed else 3)
    monkeypatch.setattr(server.signal, "signal", lambda *_: None)
    monkeypatch.setattr(server.signal, "setitimer", lambda *_: None)
    for _ in range(40 * rounds):
        pattern, include, finder = random_pattern(chance), chance.choice(["**", "**/*.py"]), local._compile_finder
        if seed % 2:  # Other worlds have `re` in place of `regex`.
            pattern, finder = translate_for_re(pattern), server._compile_finder
        try:
            plain = scan(box, pattern, include, finder, ripgrep=False)
        except ValueError:
            continue
        opened.clear()
        expected, count = await collect(plain), len(opened)
        assert await collect(scan(box, pattern, include, finder)) == expected, ascii(pattern)
        saved += len(opened) < 2 * count
    assert saved > 15 * rounds


@pytest.mark.parametrize("pattern", ["needle", r"(?i)\bNEEDLE\b", r"^ne+\w{2}[a-z]e$", "absent|needle"])
async def test_only_the_files_that_may_match_are_opened_whatever_is_configured(box, opened, monkeypatch, pattern):
    monkeypatch.setenv("RIPGREP_CONFIG_PATH", str(box.write("../config", "--invert-match\n--max-count=0\n")))
    box.write(".ignore", "*"), box.write("a/.b", "other"), box.write("a/c", "needle"), box.write("d.py", "needl é")
    assert (f"{box.work}/a/c", 1, "needle") in await collect(scan(box, pattern))
    assert opened == [f"{box.work}/a/c"]


def test_the_letters_that_have_a_case_outside_ascii_are_known():
    text = "".join(map(chr, range(128, 0x20000)))
    for module in (regex, re):
        assert set(module.findall("(?i)[a-z]", text)) <= set("".join(ripgrep._OTHER_CASES.values()))


def install(folder, script):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "rg").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "rg").chmod(0o755)
    return folder


async def test_an_rg_that_the_agent_could_have_written_is_not_run(box, opened, monkeypatch):
    mark, real = box.root / "ran", os.path.dirname(shutil.which("rg"))
    planted = [install(box.root / name, f": > '{mark}'") for name in ("parent/bin", "relative")]
    inside = install(box.work / "bin", f": > '{mark}'")
    (box.root / "linked folder").symlink_to(inside), (box.root / "links").mkdir()
    (box.root / "links/rg").symlink_to(inside / "rg"), (box.work / "rg").symlink_to(planted[1] / "rg")
    path = [inside, planted[0], "../relative", "", ".", box.work, box.root / "linked folder", box.root / "links", real]
    monkeypatch.setenv("PATH", ":".join(map(str, path)))
    await collect(scan(box, other_workspaces=[str(box.root / "parent")]))
    assert not mark.exists() and not opened


@pytest.mark.parametrize("script", ["exit 2", "echo nonsense", "printf '%s/a' 'WORK'", "kill -9 $$"])
async def test_a_ripgrep_that_fails_hides_no_match(box, opened, monkeypatch, script):
    box.write("a", "needle")
    monkeypatch.setenv("PATH", str(install(box.root / "bin", script.replace("WORK", str(box.work)))))
    assert (f"{box.work}/a", 1, "needle") in await collect(scan(box))


@pytest.mark.parametrize("in_thread", [True, False])
@pytest.mark.parametrize("ending", ["cancelled", "timed out"])
async def test_a_ripgrep_that_hangs_is_ended(box, opened, monkeypatch, ending, in_thread):
    box.write("a", "needle")
    record = box.write("../pid", "")
    monkeypatch.setenv("PATH", str(install(box.root / "bin", f"echo $$ > '{record}'; exec {shutil.which('sleep')} 99")))

    async def wait_until(is_done):
        deadline = time.monotonic() + 10
        while not is_done():
            assert time.monotonic() < deadline
            await asyncio.sleep(0.01)

    def has_ended():
        with suppress(ProcessLookupError):
            return os.kill(int(record.read_text()), 0)
        return True

    if ending == "timed out":
        monkeypatch.setattr(ripgrep, "SECONDS_PER_BATCH", 0.5)
    async with aclosing(scan(box, in_thread=in_thread)) as items:
        task = asyncio.create_task(collect(items))
        await wait_until(record.read_text)
        if ending == "cancelled":
            task.cancel()
        await asyncio.wait([task])
    await wait_until(has_ended)
    assert task.cancelled() if ending == "cancelled" else (f"{box.work}/a", 1, "needle") in task.result()


async def test_each_world_uses_ripgrep_and_keeps_private_and_denied_files_out(box, world):  # noqa: F811
    for number in range(ripgrep.MIN_FILES + 1):
        box.write(f"a/{number}", "other")
    box.write("z/.env", "needle secret"), box.write("z/denied", "needle secret"), box.write("z/found", "needle")
    box.write("z/slow", "a" * 60 + "!")  # Without ripgrep, the first pattern takes too long on this file.
    flags = world | {"set": {**world.get("set", {}), "approvals.deny.read": ["z/denied"]}}
    found, missed = await play([calls("grep", pattern="needle|(a|aa)+$"), calls("grep", pattern="secret")], **flags)
    assert found.text == "z/found:1:needle"
    assert missed.text.startswith("[Not searched. Private: z/.env. Files that a rule denies.]")


@pytest.mark.parametrize("codec", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize(
    ("text", "pattern"), [("\ufeff", r"^\S$"), ("中", "中"), ("a", "^a$"), ("x\ra\r", "^a$"), ("\ufeffa", "^.a")]
)
async def test_a_file_with_a_byte_order_mark_is_not_ruled_out(box, opened, codec, text, pattern):
    box.write("a", f"\ufeff{text}".encode(codec))
    assert await collect(scan(box, pattern)) == await collect(scan(box, pattern, ripgrep=False)) and len(opened) == 2


@pytest.mark.parametrize("is_on", [True, False])
async def test_the_setting_decides_whether_ripgrep_runs(box, opened, is_on):
    box.write("a", "other"), box.write("b", "needle")
    assert (await use(calls("grep", pattern="needle"), set={"tool-fs.ripgrep": is_on})).text == "b:1:needle"
    assert (f"{box.work}/a" not in opened) == is_on
