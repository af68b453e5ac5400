"""Profiles that packages ship, paths in settings, and packages that have gone."""

import json
import shutil
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rig.agent import dump_config, patch, problems, run
from rig.box import CHECKOUT, GREETER
from seamline._kernel.packages import without_login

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


@pytest.mark.parametrize("content", ["{", '{"format": 1, "packages": {"x": 1}}', '{"format": 3, "packages": {}}'])
async def test_a_record_that_is_damaged_or_newer_stops_nothing(box, install, content):
    install("acme", {"hi": GREETER}, {"hello": HELLO})
    record = box.write("../home/.seamline/packages.json", content)
    assert "no plugin named" in problems("plugins: [{name: absent}]") and (await run(patch="hello")).text == "Hello"
    assert (record.read_text() == content) == ('"format": 3' in content)


async def test_two_environments_that_share_a_home_are_not_blamed_for_each_others_packages(box, install, monkeypatch):
    install("acme", {"hi": GREETER}, {"hello": HELLO})
    await run(patch="hello")
    shutil.rmtree(box.work / "site")
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(sys, "prefix", str(box.root / "other environment"))
        assert "used to be installed" not in problems(patch="hello")
    assert "acme used to be installed" in problems(patch="hello")


async def test_a_format_1_record_is_kept_whole_and_an_environment_claims_what_it_has(box, install):
    [released] = (CHECKOUT / "tests/released/0.1.0").rglob("packages.json")
    stored = json.loads(released.read_text())
    stored["packages"]["Old_One"] = {"install": ["-e", "file:///src/old"], "names": ["old"]}
    stored["packages"]["zed"] = {"install": ["zed @ git+https://me:hunter2@example.com/z.git@abc"], "names": ["z"]}
    record = box.write("../home/.seamline/packages.json", json.dumps(stored))
    others = "'zed @ git+https://example.com/z.git@abc'\n"
    assert box.run("plugins", "list").stderr.endswith(f"plugins install -e file:///src/old acme==1.0 {others}")

    install("acme", {"hi": GREETER}, {"hello": HELLO})
    await run(patch="hello")
    migrated = json.loads(record.read_text())
    assert migrated["format"] == 2 and "hunter2" not in record.read_text()
    assert [sorted(packages) for packages in migrated["environments"].values()] == [["old-one", "zed"], ["acme"]]
    assert box.run("plugins", "list").stderr.endswith(f"plugins install -e file:///src/old {others}")


async def test_the_record_has_no_credential_of_a_url(box, install):
    install("acme", {"hi": GREETER}, {"hello": HELLO})
    source = {"url": "https://me:hunter2@example.com/acme-1.0-py3-none-any.whl?token=opensesame", "archive_info": {}}
    box.write("site/acme-1.0.dist-info/direct_url.json", json.dumps(source))
    await run(patch="hello")
    assert (
        '"acme @ https://example.com/acme-1.0-py3-none-any.whl"' in (box.home / ".seamline/packages.json").read_text()
    )


@given(
    st.sampled_from(["https", "git+https", "git+ssh"]),
    st.text("ab%-_.~!$&:/#?", max_size=8),
    st.sampled_from(["example.com", "example.com:8443", "[::1]:80"]),
    st.sampled_from(["/a.git", "/a.git@v1", "/a.git@v1#subdirectory=b"]),
)
def test_any_password_is_taken_out_of_a_url_and_the_rest_stays(scheme, password, host, path):
    plain = f"see {scheme}://{host}{path} now"
    assert without_login(f"see {scheme}://me:x{password}@{host}{path} now") == without_login(plain) == plain
    assert ("git@" in without_login(f"{scheme}://git@{host}{path}".replace(".git@", "@"))) == ("ssh" in scheme)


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
