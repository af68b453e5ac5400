"""The row `environment`: the date, the system, the folder and its files."""

import datetime
import json
import os
from itertools import pairwise
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rig.agent import logged, patch, plugin, scripted
from rig.worlds import world  # noqa: F401
from seamline._harness.flags import Flags
from seamline._harness.replay import replay
from seamline.machine import overview
from seamline.testing import calls
from seamline_plugins.agent import environment
from seamline_plugins.fs.local import Local


@pytest.fixture
def set_day(monkeypatch):
    def set_day(day):
        monkeypatch.setattr(environment, "date", type("date", (), {"today": lambda: datetime.date(2031, 3, day)}))

    set_day(3)
    return set_day


async def turn(*replies, resume=None, **keywords):
    harness, model = scripted(*replies or ["hi"], **keywords)
    async with harness:
        result = await harness.run("go", resume=resume)
    return result.session_id, model.requests


async def prompt(**keywords):
    return (await turn(**keywords))[1][0].system


async def listing(**keywords):
    return (await prompt(**keywords)).partition("files at the start")[2].split("\n")[1:]


def texts(request):
    return [message.text for message in request.messages]


async def test_a_small_project_is_listed_in_full_after_the_stable_sections(box, set_day):
    for name in "b.txt", "app/readers/paper.py", "app/main.py", ".github/ci.yml":
        box.write(name, "")
    system = await prompt(plugins=[plugin(lambda ctx: ctx.agent.add_prompt("A later row."), "agent")])
    assert system.partition("A later row.\n\n")[2].split("\n") == [
        "Date: 2031-03-03 (Monday)",
        f"System: {overview.system_name()}, the shell is bash",
        f"Folder: {box.work}",
        "The folder's files at the start:",
        *[".github/ci.yml", "app/main.py", "app/readers/paper.py", "b.txt"],
    ]


async def test_each_world_lists_what_read_could_open(box, world):  # noqa: F811
    box.write("src/a.py", "")
    box.write(".env", "KEY=1")
    assert await listing(**world) == ["src/a.py"]


async def test_ignored_private_denied_and_outside_files_are_not_listed_and_nobody_is_asked(box):
    for name in ".git/HEAD", "a.txt", "build/out.o", ".env", "keys/id_rsa", "keys/how.md", "pay/ada.csv", "mine.txt":
        box.write(name, "")
    box.write(".gitignore", "build/\n")
    box.write(".git/info/exclude", "mine.txt\n")
    for name, target in {"out": box.write("../far.txt", ""), "alias": ".env", "in": "a.txt", "loop": "loop"}.items():
        (box.work / name).symlink_to(target)
    id, [request] = await turn(set={"approvals.deny.read": ["pay/**"]})
    names = set(request.system.partition("at the start:\n")[2].split("\n")) - {"loop"}
    assert names == {".gitignore", "a.txt", "in", "keys/how.md"} and not logged(id, "user/ask")


async def test_a_workspace_inside_a_repository_follows_the_repositorys_ignore_rules(box):
    box.write(".git/HEAD", "")
    box.write(".gitignore", "*.log\ntmp/\n")
    for name in "app/a.py", "app/a.log", "tmp/b.py":
        box.write(name, "")
    assert await listing(cwd="app") == ["a.py"] and await listing(cwd="tmp") == ["b.py"]


@pytest.mark.parametrize("settings", [{"environment.listing_bytes": 0}, {"approvals.deny.tool": ["glob"]}])
async def test_the_list_can_be_left_out(box, settings):
    box.write("heron.txt", "")
    assert "heron" not in (system := await prompt(set=settings)) and "Folder: " in system


async def test_an_agent_without_tools_is_told_only_the_date_and_its_world_is_not_used(box, set_day, monkeypatch):
    monkeypatch.setattr(Local, "resolve", lambda *_: pytest.fail("the world was used"))
    off = {f"{row}.disabled": True for row in ("tool-fs", "tool-bash", "instructions")}
    assert (await prompt(set=off)).endswith("\n\nDate: 2031-03-03 (Monday)")


async def test_a_name_stays_one_line_of_text(box):
    names = ["a\nFolder: x", "b\x1b[2J", os.fsdecode(b"c\xff"), "d é.txt"]
    for name in names:
        box.write(name, "")
    assert await listing() == [*map(json.dumps, names[:3]), "d é.txt"]


async def test_a_provider_with_only_walk_lists_one_level(box, monkeypatch):
    monkeypatch.delattr(Local, "_overview")
    for name in "a.txt", "src/b.py", ".env":
        box.write(name, "")
    assert await listing() == ["a.txt", "src/"]
    assert await listing(set="environment.listing_bytes=14") == ["a.txt", "[There are more.]"]


async def test_a_folder_that_does_not_fit_is_one_line(box):
    for name in "README.md", "src/a.py", *(f"data/{number}.csv" for number in range(600)):
        box.write(name, "")
    assert await listing() == ["README.md", "data/", "src/a.py"]


def test_the_work_does_not_grow_with_the_tree(box, monkeypatch):
    for number in range(400):
        box.write(f"{number // 10}/{number}", "")
    opened, scandir = [], os.scandir
    monkeypatch.setattr(overview, "MAX_ENTRIES", 100)
    monkeypatch.setattr(os, "scandir", lambda path: opened.append(path) or scandir(path))
    assert len(overview.list_top_levels(str(box.work), 100_000)[0]) == 60 + 34 and len(opened) == 7


@given(st.sets(st.lists(st.sampled_from(["a", "bé", ".c"]), max_size=3).map(tuple), max_size=8), st.integers(1, 120))
def test_a_list_fits_and_covers_every_file_once_unless_it_says_that_it_is_cut(tmp_path_factory, folders, size):
    root, files = tmp_path_factory.mktemp("tree"), {"/".join([*parts, "f.txt"]) for parts in folders}
    for name in files:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    names, is_cut = overview.list_top_levels(str(root), size)
    assert sum(map(overview.line_bytes, names)) <= size
    assert is_cut or all(sum(map(name.startswith, names)) == 1 for name in files)
    assert set(names) == files or sum(map(overview.line_bytes, files)) > size


@pytest.mark.parametrize("depth", [1, 10])
def test_the_first_request_is_under_5_kb_in_any_workspace(box, model, depth):
    longest = environment.MAX_FOLDER_BYTES - len(json.dumps(str(box.work))) - 1
    folder = "/".join(["x" * min(250, longest)] * depth)
    for number in range(300):
        box.write(f'{folder}/文"{number}', "")
    box.work /= folder
    box.run(*model.flags, "go")
    assert "[There are more.]" in str(model.requests[0]) and len(json.dumps(model.requests[0])) < 5000


async def test_a_later_day_is_a_notice_and_each_request_begins_with_the_last(box, set_day):
    id, first = await turn(calls("write", path="new.txt", content=""), "done")
    _, second = await turn(resume=id)
    set_day(4)
    requests = [*first, *second, *(await turn(resume=id))[1], *(await turn(resume=id))[1]]
    for old, new in pairwise(requests):
        assert (new.system, new.messages[: len(old.messages)]) == (old.system, old.messages)
    assert "2031-03-04 (Tuesday)" in texts(requests[-2])[-2] and texts(requests[-2])[-1] == "go"
    assert str(texts(requests[-1])).count("Date: ") == 1
    set_day(9)
    assert (await replay(id, Flags("base"))).difference is None


def compacts_before(task):
    def apply(ctx):
        async def compact(turn, next):
            if turn.content[0].text == task:
                assert await ctx.agent.compact(turn.session)
            return await next(turn)

        ctx.on("agent/turn", compact)

    return plugin(apply, "agent")


async def test_a_new_date_survives_compaction(set_day):
    harness, model = scripted("a" * 9000, "b" * 9000, "notes", "c", plugins=[compacts_before("three")])
    async with harness, harness.session() as chat:
        await chat.run("one")
        set_day(4)
        await chat.run("two")
        await chat.run("three")
    *_, summary, notice, task = texts(model.requests[-1])
    assert summary.endswith("notes") and "2031-03-04" in notice and task == "three"


async def test_a_session_without_the_row_still_replays():
    id, _ = await turn(patch=patch("plugins: [{id: environment, disabled: true}]"))
    assert (await replay(id, Flags("base"))).difference is None


def test_listings_of_a_settled_folder_share_a_reading_for_a_second_unless_the_folder_changes(box, monkeypatch):
    def listed(at):
        monkeypatch.setattr(overview, "time", SimpleNamespace(time=lambda: at))
        return overview.list_top_levels(str(box.work), 800)[0], len(opened)

    (box.work / "a").touch()
    opened, scandir, now = [], os.scandir, int(box.work.stat().st_ctime)
    monkeypatch.setattr(os, "scandir", lambda path: opened.append(path) or scandir(path))
    times = now + 1, now + 1, now + 60, now + 60.5, now + 61
    assert [listed(each) for each in times] == [(["a"], count) for count in (1, 2, 3, 3, 4)]
    changed = box.work.stat().st_ctime
    (box.work / "b").touch()
    while box.work.stat().st_ctime == changed:
        os.utime(box.work)
    assert listed(now + 61) == (["a", "b"], 5)
