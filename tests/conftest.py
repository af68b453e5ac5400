import os
import shutil

import hypothesis
import pytest

pytest.register_assert_rewrite("rig")

from rig.box import CHECKOUT, OUTER_ENV, Box  # noqa: E402
from rig.server import Model  # noqa: E402

hypothesis.configuration.set_hypothesis_home_dir(CHECKOUT / ".hypothesis")
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[hypothesis.HealthCheck.function_scoped_fixture, hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")


def pytest_runtest_setup(item):
    for marker in item.iter_markers("needs"):
        if missing := [program for program in marker.args if not shutil.which(program)]:
            pytest.skip(f"needs {' and '.join(missing)} on PATH")
    if item.get_closest_marker("slow") and not OUTER_ENV.get("SLOW"):
        pytest.skip("needs a real model or the package index. Run: make test SLOW=1")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and OUTER_ENV.get("CI"):
        report.outcome, report.longrepr = "failed", f"In CI a skip is a failure: {report.longrepr[-1]}"
    return report


@pytest.fixture(autouse=True)
def box(tmp_path, monkeypatch):
    """Every test has a throwaway home and a clean environment, in this process too."""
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
    server = Model()
    yield server
    server.shutdown()
    server.server_close()
