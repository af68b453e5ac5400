"""`seamline plugins`. The packages that `new` writes are installed for real in `end_to_end/`."""

import json
import re
import tomllib

import jsonschema
import pytest
import yaml

from rig.agent import dump_config
from rig.box import CHECKOUT, GREETER, PYTHON, parse_lines
from rig.command import command
from seamline import SeamlineError
from seamline._harness.flags import Flags
from seamline._kernel.plugins import Loader
from seamline.cli.commands.plugins.listing import list_settings
from seamline.cli.commands.plugins.scaffold import SEAMS
from seamline.cli.commands.plugins.schema import profile_schema


@pytest.mark.long
def test_a_broken_plugin_is_listed_with_its_cause_and_breaks_nothing_else(box):
    modules = {"hi": f'"""Greets. At length."""\nprint("noise")\n{GREETER}', "gone": "", "quits": "exit(3)"}
    site = box.install("acme", modules | {"future": "from seamline import New\napi_version = 9"})
    (site / "acme_gone.py").unlink()
    lines = {line.split()[0]: " ".join(line.split()) for line in box.run("plugins", "list").stdout.splitlines()}
    assert lines["hi"] == "hi acme 1.0 llm Greets" and "noise" not in lines and "BROKEN" not in lines["bash"]
    assert "No module named 'acme_gone'" in lines["gone"] and "SystemExit" in lines["quits"]
    assert "needs plugin API 9, and this Seamline has 1" in lines["future"]
    schema = box.run("plugins", "schema")
    assert "plugin.hi" in json.loads(schema.stdout)["definitions"] and "gone are left out" in schema.stderr


def test_show_has_the_package_what_is_injected_and_every_setting(box, monkeypatch):
    monkeypatch.syspath_prepend(box.install("shown", {"hi": GREETER, "bad": "1 / 0"}, {"hello": ""}))
    out = command("plugins", "show", "hi").stdout
    assert re.search(r"package +shown 1.0\nAPI +1\ninjects +llm\nprofiles +hello\n\ngreeting: text = \"Hello\"", out)
    assert (
        "servers.NAME.timeout: number = 300\n    Seconds for one call."
        in command("plugins", "show", "mcp-client").stdout
    )
    assert json.loads(command("plugins", "show", "hi", "--json").stdout)["settings"][0]["name"] == "greeting"
    assert "routes: list of text" in command("plugins", "show", box.write("g.py", GREETER)).stdout
    assert command("plugins", "show", "shell").stdout.startswith("bash\n")
    with pytest.raises(SeamlineError, match='Did you mean "--json"'):
        command("plugins", "show", "bash", "--jsn")
    status, out = command("plugins", "show", "bad")
    assert status == 1 and "ZeroDivisionError" in out
    with pytest.raises(SeamlineError, match='USAGE.*Did you mean "bash"'):  # noqa: RUF043
        command("plugins", "show", "bsh")


def test_every_shipped_plugin_and_setting_is_described():
    loader = Loader()
    for plugin in parse_lines(command("plugins", "list", "--json").stdout):
        settings = list_settings(loader.load(plugin["name"]).config)
        assert plugin["about"] and not [each.name for each in settings if not each.description]


@pytest.mark.long
def test_the_schema_takes_every_good_profile_and_finds_mistakes(box):
    box.write("mine.py", GREETER.replace("    greeting:", "    renamed_keys = {'hello': 'greeting'}\n    greeting:"))
    schema = profile_schema(Flags(patch=box.write("p.yaml", "plugins: [{id: mine, name: ./mine.py}]")).read())
    jsonschema.Draft7Validator.check_schema(schema)
    validator = jsonschema.Draft7Validator(schema)

    def mistakes(text):
        return [error.json_path for error in validator.iter_errors(yaml.safe_load(text))]

    manual = "".join(page.read_text() for page in [CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md")])
    manual = manual.replace("name: acme-audit", "name: ./mine.py")  # The schema knows only installed packages.
    good = [file.read_text() for file in CHECKOUT.glob("profiles/*.yaml")] + [dump_config(unfold=True), ""]
    not_profiles = "# typo", "# policy", "# .github"
    good += [text for text in re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL) if not text.startswith(not_profiles)]
    good += [
        "plugins: {id: agent-loop, config: {model: 1.10, max_steps: '${N:-3}', thinking: null}}",
        "plugins: [{id: tool-bash, disabled: '${OFF}', config: {shell: bash}}, {id: mine, config: {hello: x}}]",
        "plugins: [{id: openai-chat, config: {routes: {groq: null, openai: {models: {m: {cost: {input: 1}}}}}}}]",
        "{requires: [acme-llm==1.2.0], plugins: [{id: subprocess, config: {keep_env+: [CI]}, isolate+: [fs]}]}",
        "plugins: [{id: approvals, config: {allow: {command+: [ls]}}}, {id: agent-loop, config: {stop+: [END]}}]",
    ]
    assert not [(text, mistakes(text)) for text in good if mistakes(text)]
    for row, place in {
        "{id: agent-loop, config: {modle: x}}": ".config",
        "{id: agent-loop, config: {max_steps: 0}}": ".config.max_steps",
        "{id: approvals, config: {mode: some}}": ".config.mode",
        "{id: subprocess, config: {keep_env: A}}": ".config.keep_env",
        "{id: subprocess, config: {keep_env+: null}}": ".config['keep_env+']",
        "{id: approvals, config: {mode+: [all]}}": ".config",
        "{id: approvals, config: {deny: {command+: [rm]}}}": ".config.deny",
        "{id: mine, config: {greting: x}}": ".config",
        "{id: x, name: openai-chat, config: {routes: {a: {compat: {thinkng: none}}}}}": ".config.routes.a.compat",
        "{id: b, plugins: [{name: tool-bsh}]}": ".plugins[0].name",
        "{id: b, disable: true}": "",
    }.items():
        assert mistakes(f"plugins: [{row}]") == [f"$.plugins[0]{place}"]
    assert mistakes("extends: headles") == ["$.extends"]


@pytest.mark.long
def test_what_new_writes_passes_its_own_tests(box):
    kinds = {seam: ["--seam", seam] for seam in SEAMS} | {"http": ["--http"]}
    folders = [box.work / f"my-{seam}" for seam in kinds]
    for (seam, flags), folder in zip(kinds.items(), folders, strict=True):
        assert f"seamline --patch my-{seam} " in command("plugins", "new", folder.name, *flags).stdout
        groups = tomllib.loads((folder / "pyproject.toml").read_text())["project"]["entry-points"]
        entries = [f"[{group}]\n{name} = {module}" for group, each in groups.items() for name, module in each.items()]
        box.write(f"{folder.name}/my_{seam}-1.dist-info/entry_points.txt", "\n".join(entries))
        box.write(f"{folder.name}/my_{seam}-1.dist-info/METADATA", f"Name: my-{seam}\nVersion: 1")
    box.env["PYTHONPATH"] = ":".join(map(str, folders))
    out = box.run("-m", "pytest", "-q", "-c", folders[0] / "pyproject.toml", *folders, program=PYTHON).stdout
    assert re.search(r"^\d+ passed in", out, re.MULTILINE)


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("Acme Corp", "small letters"),
        ("bash", "called"),
        ("groq", "called"),
        ("plugins", "called"),
        ("mine", "left as it is"),
    ],
)
def test_new_refuses_a_name_that_would_not_work(box, name, said):
    kept = box.write("mine/notes.txt", "")
    with pytest.raises(SeamlineError, match=said):
        command("plugins", "new", name, "--seam", "llm")
    assert list(box.work.rglob("*")) == [kept.parent, kept]
