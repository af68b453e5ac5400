import ast
import importlib
import re

import make_api
from rig.box import CHECKOUT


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
