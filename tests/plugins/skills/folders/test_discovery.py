import os
from pathlib import Path

import pytest

from rig.box import parse_lines
from rig.skills import add_skill, files_of, list_skills, skills_seam
from seamline import SeamlineError, seamline_home
from seamline import skills as seam
from seamline_plugins.skills.folders import discovery

PROJECT_SKILLS = Path(".agents/skills")


@pytest.fixture(params=["project", "home"])
def source(request):
    (path := PROJECT_SKILLS.absolute() if request.param == "project" else seamline_home() / "skills").mkdir(
        parents=True
    )
    return path


async def test_the_nearest_of_one_name_counts(box):
    box.write(".git/HEAD", "")
    add_skill(box.root / PROJECT_SKILLS / "beyond")
    sources = [
        "app/.agents/skills",
        "app/.claude/skills",
        PROJECT_SKILLS,
        ".claude/skills",
        "more",
        seamline_home() / "skills",
    ]
    for rank, source in enumerate(sources):
        for name in range(rank + 1):
            add_skill(f"{source}/s{name}", f"rank {rank}")
    assert await list_skills(cwd="app", set={"skills.folders": ["more"]}) == {f"s{n}": f"rank {n}" for n in range(6)}


async def test_a_skill_that_git_ignores_is_loaded_and_other_ignored_folders_draw_no_warning(source, caplog):
    add_skill(source / "mine")
    (source / "node_modules").mkdir()
    (source / ".gitignore").write_text("*")
    assert list(await list_skills()) == ["mine"] and not caplog.messages


async def test_outside_a_repository_only_the_workspace_is_looked_in():
    add_skill(PROJECT_SKILLS / "above")
    add_skill("app" / PROJECT_SKILLS / "here")
    assert list(await list_skills(cwd="app")) == ["here"]


async def test_a_name_is_the_front_matters_if_it_can_name_a_folder(caplog):
    written = {"a": "other", "b": "PDF Tools", "c": "../../x", "d": "x" * 65, "e": ".git", "cafe\u0301": "", "f g": ""}
    for place, name in written.items():
        add_skill(PROJECT_SKILLS / place, head=f"name: {name}\n")
    assert list(await list_skills()) == ["b", "c", "café", "d", "e", "other"]
    assert ["f g/SKILL.md is left out, since it has no usable name" in each for each in caplog.messages] == [True]


async def test_a_change_is_seen_and_an_unchanged_skill_is_read_once(monkeypatch):
    read, parse_front_matter = [], discovery.parse_front_matter
    monkeypatch.setattr(
        discovery, "parse_front_matter", lambda content: read.append(content) or parse_front_matter(content)
    )
    add_skill(PROJECT_SKILLS / "ship", "Old")
    async with skills_seam() as skills:
        assert await skills.list() == await skills.list() and len(read) == 1
        add_skill(PROJECT_SKILLS / "ship", "Newer")
        assert [skill.description for skill in await skills.list()] == ["Newer"]


async def test_what_is_broken_is_left_out_with_one_warning_each(source, caplog):
    add_skill(source / "good")
    add_skill(source / "huge", body="x" * 200_000)
    add_skill(source / "plain", files={"SKILL.md": "Just text"})
    add_skill(source)
    (source / "README.md").write_text("No skill")
    (source / "dangling").symlink_to("nowhere")
    (source / "loop").symlink_to("loop")
    (source / "pipe").mkdir()
    os.mkfifo(source / "pipe/SKILL.md")
    async with skills_seam() as skills:
        await skills.list()
        assert [skill.name for skill in await skills.list()] == ["good"]
    names = [message.removeprefix(f"{source}/").split()[0].removesuffix("/SKILL.md") for message in caplog.messages]
    assert names == ["SKILL.md", "dangling", "huge", "loop", "pipe", "plain"]
    assert "larger than 128 KiB. Move the details" in caplog.text


async def test_private_and_unsafe_files_are_not_handed_out(box, source):
    (key := box.home / ".ssh/far_key").parent.mkdir()
    key.write_text("secret")
    names = [".env", "deep/id_rsa", ".git/config", "x/.GIT/config", "a\\..\\b", "line\nbreak", "\udcff"]
    skill = add_skill(source / "ship", files=dict.fromkeys([*names, ".env.example"], "x"))
    links = {
        "notes.md": key,
        "keys": key.parent,
        "plain": ".env",
        "auth": seamline_home() / "auth.json",
        "loop": "loop",
    }
    for name, target in links.items():
        (skill / name).symlink_to(target)
    seamline_home().mkdir(exist_ok=True)
    (seamline_home() / "auth.json").write_text("{}")
    async with skills_seam(approve="all") as skills:
        assert list(await skills.files("ship")) == [".env.example", "SKILL.md"]
        for path in ("notes.md", ".env", "../ship/SKILL.md", str(key)):
            with pytest.raises(SeamlineError, match="has no file"):
                await (await skills.find("ship")).read(path)


async def test_instructions_that_link_to_a_private_file_are_not_read(box, source, caplog):
    key = add_skill(box.home / ".ssh") / "SKILL.md"
    (source / "ship").mkdir()
    (source / "ship/SKILL.md").symlink_to(key)
    assert not await list_skills(approve="all") and "may hold secrets" in caplog.text


async def test_a_link_out_of_a_skill_is_followed_only_where_it_may_be_read_unasked(box, source):
    (box.home / "diary.txt").write_text("mine")
    skill = add_skill(source / "ship", files={"../shared/run.sh": "#!/bin/sh"})
    for name, target in {"diary": box.home / "diary.txt", "scripts": "../shared", "up": "..", "root": "/"}.items():
        (skill / name).symlink_to(target)
    assert list(await files_of("ship")) == ["SKILL.md", "scripts/run.sh"]
    assert "diary" in await files_of("ship", set={"approvals.allow.read": ["~/diary.txt"]})
    assert list(await files_of("ship", set={"approvals.deny.read": [f"{source}/shared/**"]})) == ["SKILL.md"]


async def test_linked_skills_work(box, caplog):
    (own := seamline_home() / "skills").mkdir(parents=True)
    (own / "mine").symlink_to(add_skill(box.home / "dotfiles/mine", files={"a.md": ""}))
    add_skill(PROJECT_SKILLS / "ours")
    (PROJECT_SKILLS / "near").symlink_to(add_skill("vendor/near"))
    (PROJECT_SKILLS / "far").symlink_to(add_skill(box.home / "far"))
    Path(".claude").symlink_to(".agents")
    assert list(await list_skills()) == ["mine", "near", "ours"]
    assert f"{box.home}/far/SKILL.md may not be read unasked" in caplog.text
    assert "far" in await list_skills(set={"approvals.allow.read": ["~/far/**"]})
    assert list(await files_of("mine")) == ["SKILL.md", "a.md"]


async def test_naming_a_folder_above_seamlines_home_does_not_open_that(box):
    seamline_home().mkdir()
    (seamline_home() / "auth.json").write_text("{}")
    (add_skill(box.home / "ship") / "auth").symlink_to(seamline_home() / "auth.json")
    assert list(await files_of("ship", set={"skills.folders": ["~"]})) == ["SKILL.md"]


@pytest.mark.parametrize(
    ("module", "limit", "said"),
    [
        (discovery, "MAX_FILES", "has over 2 files"),
        (discovery, "MAX_FILE_BYTES", "larger than"),
        (seam, "MAX_BYTES", "take"),
    ],
)
async def test_a_skill_that_is_too_large_is_not_given_in_part(monkeypatch, module, limit, said):
    add_skill(PROJECT_SKILLS / "ship", files={"a": "", "b": ""})
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(SeamlineError, match=f"BAD_SKILL.*{said}"):
        await files_of("ship")


async def test_too_many_skills_are_cut_off_with_a_warning(monkeypatch, caplog):
    monkeypatch.setattr(discovery, "MAX_ENTRIES", 2)
    for name in "abcd":
        add_skill(PROJECT_SKILLS / name)
    assert list(await list_skills()) == ["a", "b"] and 'from "c" on are left out' in caplog.text


async def test_skills_are_found_in_categories_and_the_one_nearest_the_top_wins(source, caplog):
    for path in "art/ship", "ship", "a/b/c/deep", "a/b/c/d/beyond", "writing/memo", "zoo/memo", "ship/example":
        add_skill(source / path, path)
    add_skill(source / "tools/node_modules/vendored")
    add_skill(source / "mine/private", "ignored by git")
    (source / ".gitignore").write_text("mine/")
    wanted = {"ship": "ship", "deep": "a/b/c/deep", "memo": "writing/memo", "private": "ignored by git"}
    assert await list_skills() == wanted
    assert [each.removeprefix(f"{source}/").split(" is not used")[0] for each in caplog.messages] == [
        "art/ship",
        "zoo/memo",
    ]
    assert list(await files_of("deep")) == ["SKILL.md"]


async def test_links_between_categories_find_each_skill_once(source, caplog):
    add_skill(source / "a/b/ship")
    for name, target in {"a/b/up": "../..", "a/here": ".", "also": "a"}.items():
        (source / name).symlink_to(target)
    assert list(await list_skills()) == ["ship"] and not caplog.messages


async def test_only_the_users_own_category_may_link_outside(box, caplog):
    for source, name in (PROJECT_SKILLS, "theirs"), (seamline_home() / "skills", "mine"):
        source.mkdir(parents=True)
        (source / "team").symlink_to(add_skill(box.home / name / name).parent)
    assert list(await list_skills()) == ["mine"] and "theirs may not be read unasked" in caplog.text


async def test_the_search_of_categories_is_bounded(monkeypatch, caplog):
    monkeypatch.setattr(discovery, "MAX_SOURCE_ENTRIES", 5)
    for path in "x/a", "x/b", "y/c", "z/d":
        add_skill(PROJECT_SKILLS / path)
    assert list(await list_skills()) == ["a", "b"]
    assert ['over 5 entries, so those from "c" on' in each for each in caplog.messages] == [True]


@pytest.mark.long
def test_doctor_shows_what_is_found_hidden_and_broken(box):
    add_skill(PROJECT_SKILLS / "ship")
    add_skill(".claude/skills/Ship")
    add_skill(PROJECT_SKILLS / "mute", "")
    box.write(PROJECT_SKILLS / "small/skill.txt", "")
    flags = "--patch", "skills", "--patch", "mock", "--set", "skills.folders=[gone]"
    found = [
        each for each in parse_lines(box.run("doctor", "--json", *flags, status=1).stdout) if each["row"] == "skills"
    ]
    wanted = [
        ("ok", "1 skill: ship"),
        ("problem", "mute/SKILL.md is left out"),
        ("warning", "small has no SKILL.md"),
        ("warning", ".claude/skills/Ship is not used"),
        ("problem", "there is no folder"),
    ]
    assert all(
        each["status"] == status and text in each["text"] for each, (status, text) in zip(found, wanted, strict=True)
    )
