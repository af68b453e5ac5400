"""Profiles that packages ship, paths in settings, and packages that have gone."""

import json
import shutil

import pytest

from rig.agent import dump_config, patch, problems, run
from rig.box import GREETER

HELLO = "plugins: [{name: hi}, {id: agent-loop, config: {model: greeter/m}}]"


@pytest.fixture
def install(box, monkeypatch):
    def install(*arguments):
        monkeypatch.syspath_prepend(box.install(*arguments))

    return install


async def test_a_package_ships_profiles_and_cannot_replace_one(box, install):
    install("acme", {"hi": GREETER}, {"hello": HELLO, "loud": "extends: [headless, hello]", "base": "nonsense"})
    box.write("site/acme/__init__.py", "raise SystemExit('finding a profile imports nothing')")
    assert (await run(patch="hello")).text == (await run(profile="loud")).text == "Hello"
    assert "site/acme/hello.yaml:1" in dump_config(patch="hello") and 'Did you mean "hello"?' in problems(patch="helo")


def test_a_profile_that_is_twice_or_half_installed_says_so(box, install):
    install("one", {}, {"both": "", "half": ""})
    install("two", {}, {"both": ""})
    shutil.rmtree(box.work / "site/one")
    assert "each have a profile" in problems(patch="both") and "install it again" in problems(patch="half")


async def test_what_an_upgrade_wiped_is_listed_with_one_command_that_restores_it(box, install):
    install("acme", {"hi": GREETER}, {"hello": HELLO})
    install("other", {"more": "provides = {'more': dict}"})
    source = {"url": "https://example.com/other.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}}
    box.write("site/other-1.0.dist-info/direct_url.json", json.dumps(source))
    both = ["hello", patch("plugins: [{name: more}]")]
    dump_config(patch=both)
    assert not (box.home / ".seamline").exists()
    await run(patch=both)
    shutil.rmtree(box.work / "site")
    command = " acme==1.0 'other @ git+https://example.com/other.git@abc'"
    assert problems(patch=both).endswith(command) and "acme" not in problems(patch=both[1])
    assert box.run("plugins", "list").stderr.endswith(command + "\n")


@pytest.mark.parametrize("content", ["{", '{"format": 1, "packages": {"x": 1}}', '{"format": 2, "packages": {}}'])
async def test_a_record_that_is_damaged_or_newer_stops_nothing(box, install, content):
    install("acme", {"hi": GREETER}, {"hello": HELLO})
    record = box.write("../home/.seamline/packages.json", content)
    assert "no plugin named" in problems("plugins: [{name: absent}]") and (await run(patch="hello")).text == "Hello"
    assert (record.read_text() == content) == ('"format": 2' in content)


def test_a_path_starts_from_the_file_or_the_flag_that_gives_it(box):
    source = """
        from pathlib import Path
        from seamline import PluginConfig, hookimpl

        class Config(PluginConfig):
            files: dict[str, Path]

        @hookimpl
        def apply(config):
            raise ValueError(" ".join(map(str, config.files.values())))
    """
    box.write("far/paths.py", source)
    box.write("far/p.yaml", "plugins: [{id: paths, name: ./paths.py, config: {files: {a: a.txt, b: ~/b}}}]")
    flags = {"patch": "far/p.yaml", "set": "paths.files.c=c.txt"}
    paths = [f"{box.work}/far/a.txt", f"{box.home}/b", f"{box.work}/c.txt"]
    assert " ".join(paths) in problems(**flags) and all(path in dump_config(**flags) for path in paths)


async def test_a_package_whose_entry_points_are_malformed_is_named_and_stops_nothing(box, install, caplog):
    install("torn", {})
    install("acme", {"hi": GREETER}, {"hello": HELLO})
    box.write("site/torn-1.0.dist-info/entry_points.txt", "[seamline.plugins]\nhalf a line")
    assert (await run(patch="hello")).text == "Hello" and "The entry points of torn cannot be read" in caplog.text


def test_the_hint_for_a_missing_provider_tries_only_packages_that_the_profile_uses(box, install):
    head = "from seamline import Seam, hookimpl\ninject = ['notes']\n@hookimpl\ndef apply(ctx):\n    "
    registers, is_imported = head + "ctx.notes.register(['a'], 1)", "open('imported', 'w').close()"
    define = "from seamline import Seam\nprovides = {'notes': type('Notes', (Seam,), {})}"
    install("acme", {"notes": define, "reader": head + "pass", "paper": registers, "off": is_imported})
    install("other", {"stranger": is_imported})
    found = problems("plugins: [{name: notes}, {name: reader}, {name: 'off', disabled: true}]")
    assert found.endswith("Add one of: paper.") and not (box.work / "imported").exists()
