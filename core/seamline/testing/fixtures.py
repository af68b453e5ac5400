"""The pytest plugin. No fixture is automatic, so other tests in the same environment are left alone."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

from seamline.harness import Harness
from seamline.scripted import ScriptedModel
from seamline.testing.server import ModelServer

_CREDENTIAL = re.compile(r"(^|_)(KEY|TOKEN|SECRET|CREDENTIALS)(_|$)")


@pytest.fixture
def workspace(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """An empty working directory, with a throwaway Seamline home, and no key in the environment to spend money with."""
    for name in [name for name in os.environ if _CREDENTIAL.search(name)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("SEAMLINE_HOME", str(tmp_path / "seamline-home"))
    (folder := tmp_path.resolve() / "workspace").mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def harness(workspace: Path) -> Callable[..., Harness]:
    """`async with harness(model, **keywords)` is a `Harness` of `base` in `workspace`. The model may be left out."""

    def make(scripted: ScriptedModel | None = None, /, *, profile: str = "base", **keywords: Any) -> Harness:
        if scripted is not None:
            if not isinstance(scripted, ScriptedModel):
                raise TypeError('give a ScriptedModel("reply", ...), or a keyword such as model= or profile=')
            keywords = {"model": "mock/scripted"} | keywords | {"plugins": [scripted, *keywords.get("plugins", ())]}
        return Harness(profile, **keywords)

    return make


@pytest.fixture
def model_server() -> Iterator[ModelServer]:
    with ModelServer() as server:
        yield server
