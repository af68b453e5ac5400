import re
import subprocess
from importlib import metadata
from typing import get_args

import pytest

from rig.box import CHECKOUT, PYTHON
from rig.server import sse
from seamline import PluginConfig
from seamline.llm import ErrorCode

PAGES = [CHECKOUT / "README.md", CHECKOUT / "CONTRIBUTING.md", *sorted(CHECKOUT.glob("docs/*.md"))]
MANUAL = "".join(page.read_text() for page in PAGES)


@pytest.mark.needs("bash")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```console" in page.read_text()], ids=lambda page: page.stem
)
def test_the_examples_run_and_print_what_is_shown(box, page):
    env = box.env | {"PATH": f"{PYTHON.parent}:{box.env['PATH']}"}
    for language, body in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE):
        if language in ("yaml", "python"):
            box.write(re.match(r"# (\S+)\n", body)[1], body.encode())
        for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", body * (language == "console"), re.MULTILINE):
            streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            printed = subprocess.run(["bash", "-c", command], env=env, encoding="utf-8", **streams).stdout
            pattern = ".*".join(map(re.escape, re.split(r"^\.\.\.\n|\.\.\.", shown, flags=re.MULTILINE)))
            assert re.fullmatch(pattern, printed, re.DOTALL), f"$ {command}\n{printed}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = (page.parent / path if path else page).read_text()
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in target.lower(), anchor


def test_every_shipped_plugin_and_setting_is_in_the_manual():
    entries = metadata.distribution("seamline").entry_points.select(group="seamline.plugins")
    names = {entry.name for entry in entries if entry.load()}
    configs = PluginConfig.__subclasses__()
    for config in configs:
        configs += config.__subclasses__()
        if config.__module__.startswith(("seamline_plugins.", "seamline.")):
            names.update(config.model_fields)
    assert len(names) > len(entries)
    assert not [name for name in names if not re.search(rf"[`.{{ ]{name}[`:]", MANUAL)]


def test_every_error_code_is_in_the_manual():
    source = "".join(file.read_text() for top in ("core", "plugins") for file in (CHECKOUT / top).rglob("*.py"))
    codes = {*re.findall(r'SeamlineError\(\s*"([A-Z_]+)"', source), *get_args(ErrorCode)}
    assert not [code for code in codes if f"`{code}`" not in (CHECKOUT / "docs/operating.md").read_text()]


def test_the_manuals_protocol_answers_through_a_server(box, model):
    page = (CHECKOUT / "docs/providers.md").read_text()
    for name, body in re.findall(r"^```\w+\n# (\S+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        box.write(name, body)
    model.pages["/v1/generate"] = sse({"word": "Hello"}, {"word": ".", "last": True}, done=False)
    flags = "--patch", "acme.yaml", "--set", f"acme.routes.acme.base_url={model.url}", "--api-key", "k"
    assert box.run(*flags, "--model", "acme/m", "Hi").stdout == "Hello.\n"
    assert model.received[0][1]["x-acme-key"] == "k"
