"""`seamline plugins install` and `remove`, with the real pip, uv and pipx. A folder of wheels is the only index."""

import json
import os
import shlex
import signal
import sys
import sysconfig
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rig.box import PYTHON, eventually
from rig.wheels import (
    PIPX,
    UV,
    VERSION,
    Installation,
    as_source_folder,
    commit,
    plugin_wheel,
    seamline_wheel,
    write_wheel,
)
from seamline import SeamlineError
from seamline.cli.commands.plugins import uv_receipt
from seamline.cli.commands.plugins.installer import Installer


@pytest.mark.long
@pytest.mark.needs("git")
@pytest.mark.parametrize("kind", ["uv tool", "pipx"])
def test_each_kind_of_spec_and_an_extra_survive_an_upgrade_of_seamline(box, wheel_folder, kind):
    seamline = Installation(box, wheel_folder, kind)
    plugin_wheel(seamline.index, "acme-name")
    write_wheel(seamline.index, "trial-library", "1.0", {})
    wheel = plugin_wheel(box.work, "acme-wheel")
    as_source_folder(plugin_wheel(box.work / "folder", "acme-path"))
    as_source_folder(plugin_wheel(box.work / "edited", "acme-edit"))
    url = (
        commit(box, as_source_folder(plugin_wheel(box.work / "repository/py", "acme-git")).parent) + "#subdirectory=py"
    )
    plugin_wheel(seamline.index, "acme-gone")
    specs = "acme-name==1.0", wheel.name, "./folder", url, "acme-gone", "seamline[trial]"
    assert "Installed acme-git 1.0.\n  plugin   acme-git\n" in seamline.install("-e", "edited", *specs).stdout
    assert seamline.run("plugins", "remove", "Acme_Gone").stdout == "Removed acme-gone 1.0.\n"

    plugin_wheel(seamline.index, "acme-path", "9.0")  # A stranger's package has the same name.
    assert "already installed" in seamline.install("acme-path[more]").stdout
    next(seamline.clone.glob("*.whl")).unlink()
    as_source_folder(seamline_wheel(seamline.clone, "99.0"))
    box.run(*(["tool"] if kind == "uv tool" else []), "upgrade", "seamline", program=UV if kind == "uv tool" else PIPX)

    kept = {f"acme_{name}-1.0" for name in ("name", "wheel", "path", "edit", "git")}
    assert seamline.packages() == {*kept, "seamline-99.0", "trial_library-1.0"}
    assert seamline.run("--patch", "acme-git", "Hi").stdout == "acme-git 1.0\n"
    assert seamline.run("plugins", "list").stderr == ""


@pytest.mark.long
@pytest.mark.needs("git")
@pytest.mark.parametrize("kind", ["pip", "uv"])
def test_the_command_in_the_error_installs_what_a_profile_and_its_packages_require(box, wheel_folder, kind):
    seamline = Installation(box, wheel_folder, kind)
    plugin_wheel(seamline.index, "acme", "1.0", profile="requires: [trial-library]")
    plugin_wheel(seamline.index, "acme", "2.0")
    write_wheel(seamline.index, "trial-library", "1.0", {})
    plugin_wheel(box.work / "team", "acme-wheel")
    repository = as_source_folder(plugin_wheel(box.root / "repository", "acme-git"))
    requires = ["acme==1.0", "acme-wheel @ ./acme_wheel-1.0-py3-none-any.whl", f"acme-git @ {commit(box, repository)}"]
    profile = {"extends": "acme", "requires": requires, "plugins": [{"id": "acme", "config": {"greeting": "Pinned"}}]}
    box.write("team/p.yaml", json.dumps(profile))
    box.write("pip.py", "raise SystemExit('the working directory ran code')")
    box.write("uv.toml", "override-dependencies = ['acme==2.0']")

    error = seamline.run("--patch", "team/p.yaml", "Hi", status=2).stderr
    program, *arguments = shlex.split(error.partition("Run: ")[2].partition("\n")[0])
    box.run(*arguments, program=program)
    assert seamline.run("--patch", "team/p.yaml", "Hi").stdout == "Pinned\n"

    (repository / "README").write_text("Another commit of the same version.")
    box.write("next.yaml", f"requires: ['acme-git @ {commit(box, repository)}']")
    assert seamline.install("--patch", "next.yaml").stdout.startswith("Installed acme-git 1.0.")
    assert "another source or commit" in seamline.run("--patch", "team/p.yaml", "Hi", status=2).stderr


@pytest.mark.long
@pytest.mark.parametrize("kind", ["pip", "uv tool"])
def test_a_failed_install_changes_nothing_and_never_takes_another_seamline(box, wheel_folder, kind):
    seamline = Installation(box, wheel_folder, kind)
    index = seamline.index
    for version in (VERSION, "99.0"):
        write_wheel(index, "seamline", version, {"stranger.py": ""})
    for version in ("1.0", "2.0"):
        write_wheel(index, "trial-library", version, {"trial.py": version})
    plugin_wheel(index, "acme", "1.0")
    box.env |= {"PIP_UPGRADE": "1", "PIP_FORCE_REINSTALL": "1", "PIP_TARGET": str(box.root / "elsewhere")}
    seamline.install("acme", "seamline[trial]")
    assert not [*seamline.prefix.rglob("stranger.py")]

    before = seamline.files()
    write_wheel(index, "httpx", "0.1", {})
    for wheel, reason in (
        (plugin_wheel(index, "acme-new", needs=["seamline>=99"]), "could not install"),
        (plugin_wheel(index, "acme-old", needs=["httpx<0.2"]), "could not install"),
        (plugin_wheel(index, "acme", "2.0", ["trial-library>=2"]), "seamline needs trial-library<2"),
        (plugin_wheel(index, "acme-bash", plugin="bash"), 'each have a plugin named "bash"'),
        (write_wheel(index, "acme", "3.0", {"acme/x.py": ""}), "acme has no Seamline plugin"),
        (index / f"seamline-{VERSION}-py3-none-any.whl", "would replace the running Seamline"),
    ):
        error = seamline.install(wheel, status=1).stderr
        assert reason in error and "Nothing was changed." in error and seamline.files() == before, error


@pytest.mark.long
def test_a_signal_undoes_an_install_and_a_second_command_is_kept_out(box, wheel_folder):
    seamline = Installation(box, wheel_folder, "uv")
    plugin_wheel(seamline.index, "acme", profile="requires: ['acme-slow @ ${SLOW}']")
    slow = as_source_folder(plugin_wheel(box.root / "slow", "acme-slow"))
    box.env["SLOW"] = slow.as_uri()
    waits = (
        "import os, time\nparent = os.getppid()\nopen('started', 'w')\nwhile os.getppid() == parent: time.sleep(0.02)"
    )
    (slow / "backend.py").write_text(waits)
    box.write("p.yaml", "{extends: acme, requires: [acme]}")
    before = seamline.files()
    process = box.start("plugins", "install", "--patch", "p.yaml", program=seamline.prefix / "bin/seamline")
    assert eventually((slow / "started").exists) and "acme-1.0" in seamline.packages()
    assert "another command is changing" in seamline.install("acme", status=1).stderr
    process.send_signal(signal.SIGTERM)
    assert process.wait(20) == 143 and seamline.files() == before


@pytest.mark.long
def test_what_a_recreated_environment_lost_is_restored_by_one_command_or_forgotten(box, wheel_folder):
    seamline = Installation(box, wheel_folder, "uv tool")
    seamline.install(plugin_wheel(box.work, "acme"), plugin_wheel(box.work, "acme-top", needs=["acme"]))
    assert "acme is needed by acme-top" in seamline.run("plugins", "remove", "acme", status=2).stderr
    box.run("tool", "install", "--python", PYTHON, seamline.clone, program=UV)
    assert "used to be installed" not in box.run("plugins", "list").stderr  # That is another environment.
    seamline.run("plugins", "remove", "acme-top")
    program, *arguments = shlex.split(seamline.run("plugins", "list").stderr.partition("run: ")[2])
    box.run(*arguments, program=program)
    assert seamline.packages() == {f"seamline-{VERSION}", "acme-1.0"}


@pytest.mark.long
def test_the_installers_output_has_no_credential(box, wheel_folder, model):
    seamline = Installation(box, wheel_folder, "uv")
    box.env["UV_HTTP_RETRIES"] = "0"
    url = model.url.replace("://", "://me:hunter2hunter2@")
    failed = seamline.install(f"{url}/acme-1.0-py3-none-any.whl?k=opensesame", status=1)
    assert "acme-1.0-py3-none-any.whl" in failed.stderr
    assert "hunter2" not in failed.stderr and "opensesame" not in failed.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["install", "--", "--index-url=x"], "cannot start with a dash"),
        (["install", "acme=1"], "not pip's syntax"),
        (["install", "acme", "--patch", "mock"], "either packages or a profile's flags"),
        (["install", "seamline>=99"], "never replaces Seamline"),
        (["install", "seamline @ ./acme"], "never replaces Seamline"),
        (["install", "acme"], "For the folder, write ./acme"),
        (["install", "./absent"], "there is no file or folder"),
        (["install", "-e", "absent"], "takes the folder"),
        (["install", "--patch", "typo"], 'no profile named "typo"'),
        (["install", "--patch", "both.yaml"], "change one of the two"),
        (["remove", "Seamline"], "Seamline itself"),
        (["remove", "httpx"], "httpx is needed by seamline"),
        (["remove", "h11", "httpcore"], "h11 is needed by seamline"),
        (["remove", "starlette"], "starlette is needed by seamline"),
        (["remove", "--", "--all"], "only the name"),
        (["remove", "absent"], "no package named"),
    ],
)
def test_a_wrong_request_is_refused_before_any_installer_runs(box, arguments, message):
    box.write("acme/pyproject.toml", "")
    box.write("both.yaml", "requires: [absent==1, absent==2]")
    box.write("programs/uv", "#!/bin/sh\n: >ran").chmod(0o755)
    box.env["PATH"] = str(box.work / "programs")
    assert message in box.run("plugins", *arguments, status=2).stderr and not (box.work / "ran").exists()


def test_with_nothing_to_install_no_installer_is_needed(box):
    box.env["PATH"] = str(box.work)
    assert box.run("plugins", "install").stdout == "Everything that the profile requires is installed.\n"
    assert "Skipped acme" in box.run("plugins", "install", "acme; python_version < '3'").stdout


def test_an_environment_that_is_not_the_users_to_change_says_why(box, monkeypatch):
    def refusal(**paths):
        with monkeypatch.context() as changed:
            changed.setattr(sysconfig, "get_path", (sysconfig.get_paths() | paths).get)
            with pytest.raises(SeamlineError, match="an environment of your own") as error:
                Installer()
        return error.value.message

    assert "Seamline is not installed in" in refusal(purelib=box.work, platlib=box.work)
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # The tests may run as root, who can write anywhere.
    assert "is read-only" in refusal()
    monkeypatch.setattr(sys, "base_prefix", sys.prefix)
    assert "externally managed" in refusal(stdlib=box.write("EXTERNALLY-MANAGED", "").parent)


RECEIPT = """[tool]
requirements = {}
constraints = [{{ name = "x", specifier = "<2" }}]

[tool.options]
index = [{{ name = "corp", url = "https://corp.example/simple", explicit = false, default = true }}]
find-links = ["file:///wheels"]
"""


@given(st.text(st.characters(exclude_categories=["C"])), st.booleans())
def test_a_change_to_uvs_receipt_keeps_the_rest_of_the_file(box, monkeypatch, path, is_long):
    monkeypatch.setattr(sys, "prefix", str(box.work))
    entries = [
        f'{{ name = "seamline", extras = ["a"], path = {json.dumps(path, ensure_ascii=False)} }}',
        '{ name = "b" }',
    ]
    listing = "".join(["[\n", *(f"    {each},\n" for each in entries), "]"]) if is_long else f"[{', '.join(entries)}]"
    receipt = box.write("uv-receipt.toml", RECEIPT.format(listing).encode())
    expected = tomllib.loads(receipt.read_text())
    uv_receipt.remove(["b"])
    del expected["tool"]["requirements"][1]
    assert tomllib.loads(receipt.read_text()) == expected
    indexes = {"UV_DEFAULT_INDEX": "corp=https://corp.example/simple", "UV_FIND_LINKS": "file:///wheels"}
    assert uv_receipt.index_variables() == indexes
