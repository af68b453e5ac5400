"""The pytest plugin. Every pytest run in the environment loads this module, so it imports Seamline only on demand."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from seamline import Harness
    from seamline.testing import ModelServer, ScriptedModel


@pytest.fixture
def workspace(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """An empty working directory and a throwaway Seamline home. Variables that are named like keys are removed."""
    for name in [name for name in os.environ if re.search("(^|_)(KEY|TOKEN|SECRET|CREDENTIALS)(_|$)", name)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("SEAMLINE_HOME", str(tmp_path / "seamline-home"))
    (folder := tmp_path.resolve() / "workspace").mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def harness(workspace: Path) -> Callable[..., Harness]:
    """A factory: `harness(model, **keywords)` is a `Harness` of `base` in `workspace`. The model is optional."""
    from seamline import Harness
    from seamline.scripted import ScriptedModel

    def make(scripted: ScriptedModel | None = None, /, *, profile: str = "base", **keywords: Any) -> Harness:
        if scripted is not None:
            if not isinstance(scripted, ScriptedModel):
                raise TypeError('give a ScriptedModel("reply", ...), or a keyword such as model= or profile=')
            keywords = {"model": "mock/scripted"} | keywords | {"plugins": [scripted, *keywords.get("plugins", ())]}
        return Harness(profile, **keywords)

    return make


@pytest.fixture
def model_server() -> Iterator[ModelServer]:
    """A running `ModelServer`."""
    from seamline.testing import ModelServer

    with ModelServer() as server:
        yield server
