"""Fixtures and pytest hooks for all tests."""

import gc
import os
import shutil
import signal

import hypothesis
import pytest

pytest.register_assert_rewrite("rig")

from rig.box import CHECKOUT, OUTER_ENV, PYTHON, Box  # noqa: E402
from rig.server import Model  # noqa: E402

COMMON_PROGRAMS = {"bash", "git", "make", "openssl", "pgrep", "setsid"}

hypothesis.configuration.set_hypothesis_home_dir(CHECKOUT / ".hypothesis")
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[hypothesis.HealthCheck.function_scoped_fixture, hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")


def pytest_configure():
    # Programs inherit an ignored signal, as under nohup or in a background job. They do not inherit a handler.
    for number in signal.SIGHUP, signal.SIGINT:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_xdist_auto_num_workers():
    return (os.cpu_count() or 1) + 1  # A quarter of the time is spent waiting for processes and timeouts.


def pytest_itemcollected(item):
    if any(set(marker.args) - COMMON_PROGRAMS for marker in item.iter_markers("needs")):
        item.add_marker("services")


def pytest_collection_finish():
    gc.freeze()  # Otherwise each garbage collection scans everything that the vendors' SDKs have imported.
    gc.set_threshold(20_000)


def pytest_runtest_setup(item):
    for marker in item.iter_markers("needs"):
        if missing := [program for program in marker.args if not shutil.which(program)]:
            pytest.skip(f"needs {' and '.join(missing)} on PATH")
    if item.get_closest_marker("slow") and not OUTER_ENV.get("SLOW"):
        pytest.skip("needs a real model or the package index. Run: make test-real")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and OUTER_ENV.get("CI"):
        report.outcome, report.longrepr = "failed", f"In CI a skip is a failure: {report.longrepr[-1]}"
    return report


@pytest.fixture(autouse=True)
def box(tmp_path, monkeypatch):
    """Give every test a throwaway home and a clean environment, in this process too."""
    box = Box(tmp_path)
    for name in os.environ.keys() - {"PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    for name, value in box.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(box.work)
    yield box
    for process in box.started:
        with process:
            process.kill()


@pytest.fixture
def model():
    with Model() as server:
        yield server


@pytest.fixture
def oauth():
    from rig.oauth import OAuthServer

    server = OAuthServer()
    yield server
    server.http.shutdown()


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    from rig.fleet import disable_fsync
    from rig.fleet_servers import Postgres

    with Postgres(tmp_path_factory.mktemp("postgres")) as server:
        disable_fsync(server)
        yield server


@pytest.fixture(scope="session")
def temporal(tmp_path_factory):
    from rig.fleet_servers import Temporal

    with Temporal(tmp_path_factory.mktemp("temporal")) as server:
        yield server


@pytest.fixture(scope="session")
def podman_store(tmp_path_factory):
    from rig.containers import Podman

    with Podman(tmp_path_factory.mktemp("podman")) as podman:
        yield podman


@pytest.fixture
def podman(podman_store, box, monkeypatch):
    """Put a real podman first on the PATH. It has the images of `rig.containers`."""
    box.env["PATH"] = f"{podman_store.bin}:{box.env['PATH']}"
    monkeypatch.setenv("PATH", box.env["PATH"])
    return podman_store


@pytest.fixture
def database(postgres, box):
    from rig.fleet import Database

    return Database(postgres, box)


@pytest.fixture
def fleet(postgres, temporal, box):
    from rig.fleet import Fleet

    yield (fleet := Fleet(postgres, temporal, box))
    fleet.check_workers()


@pytest.fixture(scope="session")
def wheel_folder(tmp_path_factory):
    """Wheels of Seamline and its dependencies, and the caches that make each environment quick."""
    from rig import wheels

    folder = tmp_path_factory.mktemp("wheels")
    wheels.repack_dependencies(folder / "dependencies")
    wheels.seamline_wheel(folder, wheels.VERSION)
    return folder


@pytest.fixture
def online(box):
    """A box that can reach the package index and Hugging Face as this machine does, and shares its model cache."""
    wanted = ("SSL_CERT_", "REQUESTS_CA_", "HF_HUB_", "HF_ENDPOINT", "PIP_", "UV_", "HTTPS_PROXY", "PYENV_")
    box.env |= {name: value for name, value in OUTER_ENV.items() if name.upper().startswith(wanted)}
    box.env["HF_HUB_CACHE"] = f"{OUTER_ENV.get('HF_HOME', OUTER_ENV['HOME'] + '/.cache/huggingface')}/hub"
    box.env["PYTHON"] = os.path.realpath(PYTHON)
    return box


@pytest.fixture
def fresh_copy(box):
    """A new git repository with the project's current files."""
    copy = box.root / "fresh copy"
    listing = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in box.run("-C", CHECKOUT, "-c", "safe.directory=*", *listing, program="git").stdout.split("\0"):
        if (CHECKOUT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, copy / name)
    author = "-c", "user.name=test", "-c", "user.email=test@example.com"
    for command in (["init"], ["add", "."], [*author, "commit", "--message", "Copy"]):
        box.run("-C", copy, *command, program="git")
    return copy
