"""`seamline.cli`, as a command in another package uses it."""

import io
import re
import tomllib

import pytest

from rig.box import CHECKOUT
from seamline import CompositionError, cli

PAGE = (CHECKOUT / "docs/command-line.md").read_text()


def block(language):
    return re.search(rf"^```{language}\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)[1]


def compose(*argv, **keywords):
    parser = cli.Parser("seamline mine")
    parser.add_argument("--folder", default="/nowhere")  # The launcher has a private option of this name.
    parser.add_profile_flags()
    parser.add_model_flags()
    return cli.compose(parser.parse_args(argv), **keywords)


def test_the_manuals_command_runs_from_its_entry_point(box):
    site = box.install("acme", {})
    [(name, target)] = tomllib.loads(block("toml"))["project"]["entry-points"]["seamline.commands"].items()
    (site / "acme-1.0.dist-info/entry_points.txt").write_text(f"[seamline.commands]\n{name} = {target}\n")
    (site / "acme_tools.py").write_text(block("python"))
    box.write("noisy.py", "print('noise')\nprovides = {'noise': dict}")
    box.write("noisy.yaml", "plugins: [{name: ./noisy.py}]")

    ran = box.run("tools", "--profile", "base", "--patch", "noisy.yaml", "--set", "tool-fs.disabled=true")

    assert (ran.stdout, ran.stderr) == ("bash\n", "noise\n")
    assert 'Did you mean "--patch"?' in box.run("tools", "--pach", "x", status=2).stderr
    assert "COMPOSITION" in box.run("tools", "--patch", "absent", status=2).stderr


def test_a_row_shows_its_routes_and_where_each_setting_came_from(box):
    box.write("mine.yaml", "plugins: [{id: openai-chat, config: {routes: {lab: {base_url: 'http://lab/v1'}}}}]")
    rows = compose("--patch", "mine.yaml", "--api-key", "sk-not-for-show").rows
    loop, chat = rows["agent-loop"], rows["openai-chat"]
    assert "lab" in chat.provides["llm"] and chat.origin_of("routes", "lab", "base_url") == "mine.yaml:1"
    assert loop.origin.startswith("shipped/base.yaml:") and loop.origin_of("retries") == "default"
    assert loop.config["api_key"] == "<masked>" and loop.is_secret("api_key") and not loop.is_secret("model")
    assert [row.id for row in rows.values() if row.is_face] == ["headless"]


def test_overlays_go_beneath_the_users_flags():
    rows = compose("--set", "codex.disabled=true", overlays=["subagents"]).rows
    assert rows["gemini"].enabled and not rows["codex"].enabled


async def test_a_broken_profile_can_be_dumped_but_not_used():
    profile, out = compose("--set", "agent-loop.max_steps=many"), io.StringIO()
    for use in (lambda: profile.service("tools"), lambda: profile.dump(out)):
        with pytest.raises(CompositionError, match="max_steps"):
            use()
    with pytest.raises(CompositionError, match="max_steps"):
        async with profile.started():
            pass
    assert "max_steps: many" in out.getvalue()
