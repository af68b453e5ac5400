import ast
import importlib
import inspect
import re

import pytest

import make_api
from rig.box import CHECKOUT
from seamline import Seam
from seamline._context import SEAMS


def test_the_list_is_current():
    advice = "the public interface has changed. Nothing may leave it. To add to it, run: make docs"
    assert make_api.PAGE.read_text() == make_api.page(), advice


def test_shipped_plugins_import_only_what_is_listed():
    listed = {f"{module}.{name}" for module in make_api.MODULES for name in importlib.import_module(module).__all__}
    used = {
        f"{node.module}.{alias.name}"
        for file in (CHECKOUT / "plugins").rglob("*.py")
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.ImportFrom) and re.match(r"seamline\b(?!\._util)", node.module)
        for alias in node.names
    }
    assert "seamline.hookimpl" in used and not used - listed - {*make_api.MODULES}


def test_the_kernel_names_no_shipped_row_and_no_seam():
    names = {*make_api.entries("seamline.plugins"), *SEAMS, "adhoc", "base.yaml", "--model", "--base-url"}
    texts = {
        word
        for file in (CHECKOUT / "core/seamline/_kernel").rglob("*.py")
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
        for word in (node.value, node.value.partition(".")[0])
    }
    assert "provider" in texts and not texts & names


@pytest.mark.parametrize("key", SEAMS)
def test_a_built_in_seam_uses_only_what_a_third_partys_seam_can(key):
    private = {name for name in (*vars(Seam), *vars(Seam(None, None))) if re.match("_[a-z]", name)}
    classes = SEAMS[key].__mro__[: SEAMS[key].__mro__.index(Seam)]
    used = {word for each in classes for word in re.findall(r"\w+", inspect.getsource(each))}
    assert "_registry" in private and not used & private
