"""The row `instructions`: AGENTS.md and CLAUDE.md of the project, of its subfolders and of the user."""

import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rig.agent import log_of, logged, middleware, scripted
from rig.box import parse_lines
from rig.worlds import world  # noqa: F401
from seamline import seamline_home
from seamline._harness.flags import Flags
from seamline._harness.replay import replay
from seamline.agent import TurnFailed
from seamline.testing import calls
from seamline_plugins._shared import instruction_files
from seamline_plugins.agent.instructions import subfolders

HERON = "Name every part after a heron."


async def turn(*replies, resume=None, **keywords):
    harness, model = scripted(*replies, "done", **keywords)
    async with harness:
        result = await harness.run("go", resume=resume)
    return result.session_id, model.requests


async def prompt(**keywords):
    """Return the part of the system prompt between the opening and the environment."""
    system = (await turn(**keywords))[1][0].system
    return system.partition("\n\nDate: ")[0].partition("instructions:\n\n")[2]


def told(request):
    return "\n".join(message.text for message in request.messages if message.role == "user")


async def test_instructions_come_from_the_repository_down_to_the_workspace(box):
    box.write("AGENTS.md", "Not this one.")
    box.write("repo/.git/HEAD", "")
    box.write("repo/AGENTS.md", "Use tabs.")
    box.write("repo/app/CLAUDE.md", "Use spaces here.")
    assert await prompt(cwd="repo/app") == "Use tabs.\n\nUse spaces here."


@pytest.mark.parametrize(
    ("files", "wanted"),
    [
        ({"AGENTS.md": "One.", "CLAUDE.md": "Two."}, "One."),
        ({"AGENTS.md": "One.", "CLAUDE.md": "@AGENTS.md"}, "One."),
        ({"AGENTS.md": " \n", "CLAUDE.md": "Two."}, "Two."),
        ({".claude/CLAUDE.md": "Three."}, "Three."),
        ({"AGENTS.md": "@CLAUDE.md", "CLAUDE.md": "Two."}, "@CLAUDE.md\n\n[The content of CLAUDE.md]\nTwo."),
        ({"AGENTS.md": "CLAUDE.md", "CLAUDE.md": "Two."}, "CLAUDE.md\n\n[The content of CLAUDE.md]\nTwo."),
    ],
)
async def test_a_folder_gives_one_of_its_files(box, files, wanted):
    for name, text in files.items():
        box.write(name, text)
    assert await prompt() == wanted


async def test_a_file_that_several_links_lead_to_is_given_once(box):
    box.write(".git/HEAD", "")
    (box.work / "app").mkdir()
    box.write("CLAUDE.md", HERON)
    for name in "AGENTS.md", "app/AGENTS.md":
        (box.work / name).symlink_to(box.work / "CLAUDE.md")
    assert await prompt(cwd="app") == HERON


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
async def test_a_file_is_read_as_editors_save_it(box, encoding, newline):
    box.write("CLAUDE.md", f"\ufeff@a.md{newline}Café.{newline}".encode(encoding))
    box.write("a.md", "A.")
    assert await prompt() == "@a.md\nCafé.\n\n[The content of a.md]\nA."


@pytest.mark.parametrize("content", [b"caf\xe9", b"a\0b", b"x" * 300_000], ids=["latin-1", "binary", "huge"])
async def test_instructions_that_cannot_be_used_stop_the_turn(box, content):
    box.write("AGENTS.md", content)
    with pytest.raises(TurnFailed, match=r"INSTRUCTIONS: .*AGENTS\.md is"):
        await turn()


async def test_imports_are_relative_to_their_file_and_are_not_found_in_code(box, caplog):
    box.write("CLAUDE.md", "See @docs/a.md, (@my\\ b.md) @types/node me@no.md `x @no.md`\n```\n@no.md\n```\n@docs")
    box.write("docs/a.md", "A. @c.md @../CLAUDE.md")
    for name, text in {"docs/c.md": "C. @a.md", "my b.md": "B.", "no.md": "Never."}.items():
        box.write(name, text)
    imported = [part.partition("]\n")[2][:2] for part in (await prompt()).split("[The content of ")[1:]]
    assert imported == ["A.", "C.", "B."] and not caplog.messages


async def test_imports_past_a_limit_are_left_out_with_a_warning(box, caplog):
    box.write("AGENTS.md", "@1.md @big.md @bigger.md @old.md " + " ".join(f"@user{n}" for n in range(100)))
    for number in range(1, 8):
        box.write(f"{number}.md", f"level-{number} @{number + 1}.md")
    for name, content in {"big.md": b"x" * 200_000, "bigger.md": b"y" * 200_000, "old.md": b"caf\xe9"}.items():
        box.write(name, content)
    text = await prompt()
    assert "level-5" in text and "level-6" not in text and "xxx" in text and "yyy" not in text
    causes = "5 imports deep", "past 256 KiB", "not UTF-8", "over 100 imports"
    assert all(cause in message for cause, message in zip(causes, caplog.messages, strict=True))


@given(st.lists(st.sampled_from(["@a", "@b.", " ", "\n", "`", "```", "x", "\\ ", "(", "@"]), max_size=12).map("".join))
def test_no_import_is_empty_repeated_or_taken_from_a_fence(text):
    found = instruction_files._imports(text)
    assert all(found) and len(set(found)) == len(found) and not instruction_files._imports(f"~~~\n{text}\n~~~")


@pytest.mark.parametrize("how", ["link", "import"])
@pytest.mark.parametrize(
    ("target", "flags"),
    [("../far.md", {}), (".env", {"approve": "all"}), ("pay.md", {"set": {"approvals.deny.read": ["pay.md"]}})],
)
async def test_what_read_could_not_open_unasked_is_left_out(box, caplog, how, target, flags):
    box.write(target, "marzipan")
    for folder, path in (box.work, target), (box.write("web/a.js", "").parent, f"../{target}"):
        (folder / "CLAUDE.md").symlink_to(path) if how == "link" else (folder / "CLAUDE.md").write_text(f"@{path}")
    id, requests = await turn(calls("read", path="web/a.js"), **flags)
    assert "marzipan" not in requests[-1].system + told(requests[-1]) and not logged(id, "user/ask")
    assert "left out" in caplog.text


async def test_only_a_file_above_the_workspace_imports_from_the_rest_of_the_repository(box, caplog):
    box.write(".git/HEAD", ""), box.write("pay.txt", "marzipan"), box.write("style.md", HERON)
    box.write("AGENTS.md", "@style.md"), box.write("app/AGENTS.md", "@../AGENTS.md")
    steps = calls("read", path="../pay.txt"), calls("write", path="web/CLAUDE.md", content="@../../pay.txt")
    _, requests = await turn(*steps, calls("read", path="web"), cwd="app")
    assert HERON in requests[-1].system and "marzipan" not in repr(requests[-1].messages)
    assert ["pay.txt is denied or needs approval" in each for each in caplog.messages if "left out" in each] == [True]


@pytest.mark.long
def test_doctor_names_the_file_that_is_used_and_the_one_that_it_hides(box):
    box.write("AGENTS.md", "One."), box.write("CLAUDE.md", "Two.")
    lines = parse_lines(box.run("doctor", "--json", "--patch", "mock").stdout)
    used, hidden = (each for each in lines if each["row"] == "instructions")
    assert used["text"].endswith("AGENTS.md") and "CLAUDE.md is not used" in hidden["text"]


# The user's own


async def test_the_users_own_file_comes_first_in_any_world_and_may_be_a_link(box, world):  # noqa: F811
    box.write("../home/dotfiles/more.md", "More.")
    seamline_home().mkdir(exist_ok=True)
    (seamline_home() / "AGENTS.md").symlink_to(box.write("../home/dotfiles/mine.md", "Mine. @more.md"))
    box.write("AGENTS.md", "Ours.")
    assert (await prompt(**world)).endswith("]\nMore.\n\nFollow the project's instructions:\n\nOurs.")


async def test_the_users_own_file_gives_no_secret_and_can_be_left_out(box):
    box.write("../home/.seamline/AGENTS.md", "Mine. @notes.json @~/.ssh/far")
    box.write("../home/.seamline/notes.json", "marzipan"), box.write("../home/.ssh/far", "marzipan")
    assert await prompt(approve="all") == "Mine. @notes.json @~/.ssh/far"
    assert not await prompt(set="instructions.personal=false")
    assert not await prompt(set={"approvals.deny.read": ["~/.seamline/**"]})


async def test_a_replay_uses_the_users_file_as_it_was_recorded(box):
    own = box.write("../home/.seamline/AGENTS.md", "Mine.")
    id, _ = await turn()
    await turn(resume=id)
    own.unlink()
    assert "Mine." not in (await turn(resume=id))[1][0].system
    own.write_text("Another person's.")
    assert (await replay(id, Flags("base"))).difference is None


# Subfolders


@pytest.fixture
def web(box):
    box.write("web/AGENTS.md", HERON)
    box.write("api/AGENTS.md", "Not this one.")
    return box.write("web/ui/app.js", "let a = 1")


@pytest.mark.parametrize(
    "call",
    [
        calls("write", path="./api/../web/new/b.js", content=""),
        calls("grep", pattern="a", path="web"),
        calls("bash", command="cd web && true"),
        calls("bash", command='cat "web/ui/app.js"|wc'),
    ],
)
async def test_any_work_in_a_subfolder_brings_its_instructions(web, call):
    _, (first, second) = await turn(call, approve="all")
    assert HERON not in first.system and HERON in told(second) and "Not this" not in told(second)


async def test_an_installed_package_gives_no_instructions(box, web):
    box.write("web/node_modules/left/AGENTS.md", "Not this one.")
    text = told((await turn(calls("glob", pattern="*", path="web/node_modules/left")))[1][-1])
    assert HERON in text and "Not this" not in text


async def test_odd_paths_do_not_fail_the_turn_in_any_world(web, world):  # noqa: F811
    paths = "a\0b", "x" * 5000, "/", "..", "", "web/ui/app.js/x"
    _, requests = await turn(*(calls("read", path=path) for path in paths), **world)
    assert [HERON in told(request) for request in requests] == [False] * 6 + [True]


async def test_a_subfolder_is_told_once_and_again_when_its_file_changes(box, web):
    box.write("web/ui/CLAUDE.md", "Inner.")
    read = calls("read", path=str(web))
    script = [read, read, "done", read, "done", read]  # A resumed session goes on from its place in the script.
    id, requests = await turn(*script)
    requests += (await turn(*script, resume=id))[1]
    text = told(requests[-1])
    assert text.count(HERON) == text.count("Inner.") == 1 and text.index(HERON) < text.index("Inner.")
    assert (await replay(id, Flags("base"))).difference is None
    box.write("web/AGENTS.md", "Changed.")
    requests += (await turn(*script, resume=id))[1]
    assert "Changed." in told(requests[-1])
    for old, new in pairwise(requests):
        assert (new.system, new.messages[: len(old.messages)]) == (old.system, old.messages)


async def test_a_log_of_the_first_release_replays_without_the_files_that_the_release_did_not_read(box):
    box.write(".git/HEAD", ""), box.write("AGENTS.md", "See @more.md"), box.write("app/web/a.js", "let a")
    id, _ = await turn(calls("read", path="web/a.js"), cwd="app")
    for name in "more.md", "app/CLAUDE.md", "app/web/AGENTS.md":
        box.write(name, HERON)
    assert HERON in (await replay(id, Flags("base"))).difference
    log_of(id).write_text(re.sub(r'"by": ?"\w+", ?', "", log_of(id).read_text()))
    assert (await replay(id, Flags("base"))).difference is None


async def test_nothing_is_added_for_a_read_of_the_file_itself_or_with_the_setting_off(web):
    assert told((await turn(calls("read", path="web/AGENTS.md")))[1][-1]) == "go"
    assert told((await turn(calls("read", path=str(web)), set="instructions.subfolders=false"))[1][-1]) == "go"


async def test_a_subfolders_file_that_is_too_long_is_named_and_a_broken_one_is_warned_of(box, web, caplog):
    box.write("web/AGENTS.md", "x" * 60_000), box.write("web/ui/AGENTS.md", b"caf\xe9")
    text = told((await turn(calls("read", path=str(web))))[1][-1])
    assert "web/AGENTS.md has instructions" in text and len(text) < 200 and "not UTF-8" in caplog.text


async def test_the_latest_instructions_that_fit_survive_a_compaction(box, web, monkeypatch):
    async def compact(step, next):
        if step.number == 4:
            seqs = step.session.history.seqs
            step.session.append("history/replace", {"start": seqs[1], "end": seqs[-1], "messages": []})
        return await next(step)

    monkeypatch.setattr(subfolders, "MAX_CHARACTERS", 150)
    api, other = calls("glob", pattern="*", path="api"), calls("glob", pattern="*")
    _, requests = await turn(
        api, calls("read", path=str(web)), other, other, api, plugins=[middleware("agent/step", compact)]
    )
    counts = [(told(each).count("Not this"), told(each).count(HERON)) for each in requests]
    assert counts == [(0, 0), (1, 0), (1, 1), (0, 1), (0, 1), (1, 1)]
    assert len({each.system for each in requests}) == 1
