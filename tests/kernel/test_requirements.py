"""A profile's `requires`."""

import json
import shlex
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rig.box import GREETER, PYTHON
from seamline._harness.composing import compose
from seamline._harness.flags import Flags
from seamline._kernel.package_specs import SpecError, parse

COMMIT = "0123abcd" * 5
GIT = {"vcs": "git", "commit_id": COMMIT, "requested_revision": "v1"}


@pytest.fixture(autouse=True)
def acme(box, monkeypatch):
    """acme-llm 1.2.0rc1, whose extra "full" is installed and whose extra "gpu" is not."""
    monkeypatch.syspath_prepend(box.install("acme_llm", {"hi": GREETER}))
    lines = ["Name: Acme.LLM", "Version: 1.2.0rc1", "Provides-Extra: full", "Provides-Extra: gpu"]
    lines += ["Requires-Dist: httpx; extra == 'full'", "Requires-Dist: acme-llm[full]; extra == 'full'"]
    lines += ["Requires-Dist: acme-cuda>=2; extra == 'gpu'"]
    return box.write("site/acme_llm-1.0.dist-info/METADATA", "\n".join(lines)).parent


def problems_of(box, *requires, file="p.yaml"):
    box.write(file, "requires:\n" + "".join(f"  - {json.dumps(each)}\n" for each in requires))
    return compose(Flags(patch=file)).profile.problems.lines()


@pytest.mark.parametrize(
    "requirement",
    [
        "acme-llm",
        "ACME_llm >= 1.0, <2",
        "acme.llm==1.2.*",
        "acme-llm==1.2.0rc1",
        "acme-llm[Full]",
        "absent; python_version < '3'",
        "seamline>=0.1",
        "seamline[server]",
    ],
)
def test_a_requirement_that_is_met_is_no_problem(box, requirement):
    assert problems_of(box, requirement) == []


@pytest.mark.parametrize(
    ("requirement", "message"),
    [
        ("absent==1", "requires absent==1, but it is not installed. Run: "),
        ("absent; python_version >= '3'", "it is not installed"),
        ("acme-llm==1.2.0", "but version 1.2.0rc1 is installed. Run: "),
        ("acme-llm[gpu]", 'its extra "gpu" needs acme-cuda>=2'),
        ("acme-llm[typo]", 'has no extra "typo"'),
        ("acme-llm @ ./acme", "installed from another source"),
        ("seamline>=99", "with the program that installed this one"),
        ("acme-llm=1", "not pip's syntax"),
        ("--index-url=x", "cannot start with a dash"),
        ("./acme", "put the package's name first"),
        ("acme; os_name ~= 'posix'", "the marker"),
        ("acme @ git@example.com:acme.git", "write git+ssh://"),
        ("acme @ git+file://../acme", "three slashes"),
        ("acme==${UNSET}", "UNSET is not set"),
        ({"acme": "1"}, "must be text"),
    ],
)
def test_a_requirement_that_is_wrong_or_unmet_is_one_problem_with_its_line(box, requirement, message):
    [problem] = problems_of(box, "httpx", requirement)
    assert problem.startswith("p.yaml:3: ") and message in problem


def test_the_error_has_the_command_with_the_flags_of_the_run(box):
    box.write("my team.yaml", "extends: [headless, ./pins.yaml]")
    box.write("pins.yaml", "requires: absent==1")
    flags = ["--profile", "my team.yaml", "--patch", "mock"]
    error = box.run(*flags, "--dump-config", status=2).stderr
    assert "pins.yaml:1: " in error and shlex.split(error.partition("Run: ")[2])[1:] == ["plugins", "install", *flags]


@pytest.mark.parametrize(
    ("url", "is_met"),
    [
        ("git+https://example.com/acme.git#subdirectory=py", True),
        (f"git+https://me:pw@EXAMPLE.com/acme@{COMMIT}#subdirectory=py/", True),
        (f"git+ssh://git@example.com/acme.git@{COMMIT[:8]}#subdirectory=py", True),
        ("https://example.com/acme.git@v1#subdirectory=py", True),
        ("git+https://example.com/acme.git@v2#subdirectory=py", False),
        ("git+https://example.com/acme.git@0#subdirectory=py", False),
        ("git+https://example.com/acme.git@fffffff#subdirectory=py", False),
        ("git+https://example.com/fork.git@v1#subdirectory=py", False),
        ("git+https://example.com/acme.git@v1", False),
    ],
)
def test_a_git_url_is_met_only_by_its_repository_and_commit(box, acme, url, is_met):
    source = {"url": "https://example.com/acme.git", "vcs_info": GIT, "subdirectory": "py"}
    (acme / "direct_url.json").write_text(json.dumps(source))
    assert (problems_of(box, f"acme-llm @ {url}") == []) == is_met


def test_a_relative_path_starts_from_the_file_that_has_it(box, acme):
    (acme / "direct_url.json").write_text(json.dumps({"url": (box.work / "team/acme").as_uri(), "dir_info": {}}))
    assert problems_of(box, "acme-llm @ ./acme", "acme-llm @ file:../team/acme", file="team/p.yaml") == []
    assert problems_of(box, "acme-llm @ ./acme")


def test_a_hash_must_be_the_one_that_the_installer_recorded(box, acme):
    url = "https://example.com/acme.whl"
    (acme / "direct_url.json").write_text(json.dumps({"url": url, "archive_info": {"hashes": {"sha256": "aa"}}}))
    assert problems_of(box, f"acme-llm @ {url}#sha256=aa") == [] != problems_of(box, f"acme-llm @ {url}#sha256=bb")
    (acme / "direct_url.json").write_text(json.dumps({"url": url, "archive_info": {}}))  # As uv writes it.
    assert problems_of(box, f"acme-llm @ {url}#sha256=aa") == []


@pytest.mark.parametrize(
    ("first", "second"),
    [("acme-llm==1.2.0rc1", "Acme_LLM==2"), ("acme-llm>=3", "acme-llm==2"), ("acme-llm @ ./a", "acme-llm @ ./b")],
)
def test_two_layers_that_contradict_each_other_are_both_named_and_no_install_is_offered(box, first, second):
    box.write("one.yaml", json.dumps({"requires": [first]}))
    box.write("two.yaml", json.dumps({"requires": [second]}))
    [problem] = compose(Flags(patch=["one.yaml", "two.yaml"])).profile.problems.lines()
    assert problem.startswith("two.yaml:1: ") and "but one.yaml:1 requires" in problem and "Run:" not in problem


@pytest.mark.parametrize(
    "requirement",
    [
        "absent @ git+https://me:hunter2@example.com/a.git@v1",
        "absent @ git+https://${WORD}@example.com/a.git",
        "absent @ https://example.com/a.whl?k=hunter2",
        "absent @ https://me:hunter2/x@example.com/a.whl",
        "absent @ https://me:hunter2@example.com/a.whl oops",
        "absent== https://me:hunter2@example.com/a.whl",
        "https://me:hunter2@example.com/a.whl",
    ],
)
def test_no_message_has_the_credential_of_a_url(box, monkeypatch, requirement):
    monkeypatch.setenv("WORD", "hunter2")
    [problem] = problems_of(box, requirement)
    assert "hunter2" not in problem


@pytest.mark.parametrize(("requires", "left_out"), [("acme-llm==2, seamline==99", {"hi"}), ("'acme-llm[gpu]'", set())])
def test_the_plugins_of_a_package_in_the_wrong_version_are_not_imported(box, requires, left_out):
    box.write("p.yaml", f"requires: [{requires}]\nplugins: [{{name: hi}}]")
    tree = compose(Flags(patch="p.yaml"))
    assert {
        row.id for row in tree.profile.rows.values() if row.name and row.enabled and row not in tree.plugins
    } == left_out


def test_a_projects_missing_package_gives_one_error_with_the_plain_command(box):
    file = box.write(".seamline/profile.yaml", "requires: [absent]\nplugins: [{name: absent}]")
    [problem] = compose(Flags(projects=[file])).profile.problems.lines()
    assert "it is not installed" in problem and problem.endswith("seamline plugins install")


def test_a_profile_without_requires_does_not_import_packaging(box):
    imports = "import sys; from seamline._harness.composing import Flags, compose"
    program = f"{imports}; compose(Flags()); print('packaging' in sys.modules)"
    assert box.run("-c", program, program=PYTHON).stdout == "False\n"


PIECES = [*"ab1 -.=<@;[],/~:#?%'\n\0é", "==", " @ ", "://", "git+", "file:", "https://", ".git", ".whl", "os_name"]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES), max_size=9).map("".join))
def test_any_text_is_refused_with_advice_or_becomes_an_argument_that_means_the_same(text):
    try:
        spec = parse(text, Path(sys.prefix))
    except SpecError:
        return
    assert not spec.argument().startswith("-") and isinstance(spec.why_unmet(), str)
    assert parse(spec.argument(), Path("/elsewhere")) == spec._replace(applies=True)


VERSIONS = ["1", "1.0", "1.5", "2", "2rc1"]
RANGES = st.tuples(st.sampled_from(["==", "!=", ">=", "<"]), st.sampled_from(VERSIONS)).map("".join)


@given(RANGES, RANGES)
def test_a_pin_contradicts_a_range_exactly_when_no_version_fits_both(first, second):
    one, two = parse(f"a{first}", Path()), parse(f"A{second}", Path())
    fits = any((one.versions & two.versions).contains(version, prereleases=True) for version in VERSIONS)
    assert one.contradicts(two) == two.contradicts(one) == ("==" in first + second and not fits)
