"""Composing profiles, writing plugins, and inspecting the seams."""

import pytest

from rig.box import GREETER, flatten, of_type, routes, row
from rig.server import calls, says

PROFILE = """
extends: headless
plugins:
  - id: hi
    name: ./greeter.py
    config:
      greeting: {greeting}
  - id: agent-loop
    config: {{model: greeter/any}}
"""


def greeter(box, greeting="Bonjour", source=GREETER):
    box.write("team/greeter.py", source)
    box.write("team/agent.yaml", PROFILE.format(greeting=greeting))
    return "--profile", "team/agent.yaml"


def refused(box, patch, *flags):
    box.write("bad.yaml", patch)
    return box.run("--profile", "headless", "--patch", "bad.yaml", *flags, "--dump-config", status=2).stderr


def test_the_four_core_seams_have_all_three_roles(box):
    dump = box.dump("--profile", "headless")
    for key in ("llm", "tools", "fs", "shell"):
        assert dump["seams"][key]["providers"] and dump["seams"][key]["consumers"], key
    assert "agent-loop" in dump["seams"]["llm"]["consumers"]
    assert "tool-bash" in dump["seams"]["shell"]["consumers"]
    assert {"read", "write", "edit", "grep", "glob", "bash"} <= routes(dump, "tools")


def test_the_seam_map_follows_the_composition(box):
    box.write("p.yaml", "plugins: [{id: tool-bash, disabled: true}]")
    dump = box.dump(*greeter(box), "--patch", "p.yaml")
    assert "greeter" in routes(dump, "llm") and "bash" not in routes(dump, "tools")
    assert "agent.yaml" in str(row(dump, "hi")["origin"])


def test_a_dump_is_a_profile_for_the_same_tree(box):
    def shape(dump):
        return [(r["id"], r["disabled"], r["config"]) for r in flatten(dump["plugins"])], routes(dump, "llm")

    box.write("dumped.yaml", box.run(*greeter(box), "--dump-config").stdout.encode())
    assert shape(box.dump("--profile", "dumped.yaml")) == shape(box.dump(*greeter(box)))


def test_a_dump_has_no_side_effects(box, model):
    box.run("--profile", "headless", *model.flags, "--dump-config")
    assert not model.requests and not list(box.home.iterdir()) and not list(box.work.iterdir())


@pytest.mark.parametrize("form", [(), ("--json",)])
def test_a_dump_shows_no_secret(box, form):
    box.env["LAB_KEY"] = "secret-from-env"
    box.write(
        "p.yaml",
        """
        plugins:
          - id: openai-chat
            config:
              routes:
                lab: {base_url: "http://127.0.0.1/v1", api_key: "${LAB_KEY}"}
                lit: {base_url: "http://127.0.0.1/v1", api_key: secret-in-file}
    """,
    )
    flags = "--patch", "p.yaml", "--model", "lab/m", "--api-key", "secret-on-flag"
    result = box.run("--profile", "headless", *flags, "--dump-config", *form)
    assert "LAB_KEY" in result.stdout
    assert not [
        s for s in ("secret-from-env", "secret-in-file", "secret-on-flag") if s in result.stdout + result.stderr
    ]


def test_a_provider_in_one_local_file_answers(box):
    assert box.run(*greeter(box), "hi").stdout.strip() == "Bonjour"


def test_an_installed_package_is_found_by_entry_point_and_only_when_named(box):
    site = box.work / "site"
    box.write("site/acme_llm.py", GREETER)
    box.write("site/acme_other.py", "open('imported', 'w')")
    box.write("site/acme-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: acme\nVersion: 1.0\n")
    box.write("site/acme-1.0.dist-info/entry_points.txt", "[seamline.plugins]\nacme = acme_llm\nother = acme_other\n")
    box.write("p.yaml", "extends: headless\nplugins: [{name: acme}]")
    box.env["PYTHONPATH"] = str(site)
    assert box.run("--profile", "p.yaml", "--model", "greeter/any", "hi").stdout.strip() == "Hello"
    assert not (box.work / "imported").exists()


def test_later_layers_win(box):
    flags = greeter(box, "profile")

    def answer(*more):
        return box.run(*flags, *more, "hi").stdout.strip()

    box.write("../home/.seamline/config.yaml", "plugins: [{id: hi, config: {greeting: home}}]")
    box.write("p.yaml", "plugins: [{id: hi, config: {greeting: patch}}]")
    box.write("unset.yaml", "plugins: [{id: hi, config: {greeting: null}}]")
    assert answer() == "home"
    assert answer("--patch", "p.yaml") == "patch"
    assert answer("--set", "hi.greeting=flag", "--patch", "p.yaml") == "flag"
    assert answer("--patch", "unset.yaml") == "Hello"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("no", "no"),
        ("1.10", "1.10"),
        ("${UNSET:-fallback}", "fallback"),
        ("$${ODD}", "${ODD}"),
        ("${ODD}", "a: [b #${c}"),
    ],
)
@pytest.mark.long
def test_text_reaches_the_plugin_as_typed(box, typed, meant):
    box.env["ODD"] = "a: [b #${c}"
    assert box.run(*greeter(box, typed), "hi").stdout.strip() == meant


def test_a_profile_saved_on_windows_works(box):
    flags = greeter(box, "Grüße")
    path = box.work / "team/agent.yaml"
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert box.run(*flags, "hi").stdout.strip() == "Grüße"


def test_disabling_a_row_disables_its_branch(box):
    box.write("greeter.py", GREETER)
    box.write("p.yaml", "extends: headless\nplugins: [{id: extras, plugins: [{id: hi, name: ./greeter.py}]}]")
    box.write("off.yaml", "plugins: [{id: extras, disabled: true}]")
    assert "greeter" in routes(box.dump("--profile", "p.yaml"), "llm")
    assert "greeter" not in routes(box.dump("--profile", "p.yaml", "--patch", "off.yaml"), "llm")


def test_an_isolated_branch_has_its_own_seam_and_tool_names(box):
    box.write(
        "p.yaml",
        """
        plugins:
          - id: other
            isolate: [fs, subprocess]
            prefix: other_
            plugins:
              - {id: other-fs, name: fs-local}
              - {id: other-subprocess, name: subprocess-local}
              - {id: other-tools, name: tool-fs}
    """,
    )
    dump = box.dump("--profile", "headless", "--patch", "p.yaml")
    assert {"read", "other_read"} <= routes(dump, "tools")
    assert (
        dump["seams"]["other/fs"]["consumers"] == ["other-tools"]
        and "other-tools" not in dump["seams"]["fs"]["consumers"]
    )


def test_every_mistake_is_reported_at_once_with_its_line_and_a_suggestion(box):
    box.write("greeter.py", GREETER)
    errors = refused(
        box,
        """
        plugins:
          - id: agent-lop
            config: {model: a/b}
          - id: hi
            name: ./greeter.py
            config:
              greting: Hi
          - {id: more, name: opnai-chat}
    """,
    )
    for expected in ("bad.yaml:2", "agent-loop", "bad.yaml:7", "greeting", "bad.yaml:8", "openai-chat"):
        assert expected in errors


def test_a_duplicate_route_names_both_rows(box):
    box.write("greeter.py", GREETER)
    errors = refused(box, "plugins: [{id: first-one, name: ./greeter.py}, {id: second-one, name: ./greeter.py}]")
    assert all(word in errors for word in ("DUPLICATE_ADAPTER", "first-one", "second-one"))


@pytest.mark.parametrize(
    ("patch", "named"),
    [
        ("plugins: [{id: fs, disabled: true}]", "tool-fs"),
        ("plugins:\n  - id: agent-loop\n    config:\n      model: ${NOT_SET}", "NOT_SET"),
        ("plugins:\n  - id: tool-bash\n    disabled: true\n    disabled: false", "bad.yaml:4"),
        ("plugins:\n\t- id: tool-bash", "bad.yaml:2"),
        ("extends: ./bad.yaml", "bad.yaml"),
        ("plugins: [{name: ./missing.py}]", "missing.py"),
        ("plugins: !!python/object/apply:os.getcwd []", "bad.yaml:1"),
    ],
)
def test_a_broken_composition_names_its_cause(box, patch, named):
    assert named in refused(box, patch)


def test_runaway_aliases_are_refused_quickly(box):
    levels = "".join(f"      l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 10)}]\n" for n in range(1, 12))
    assert "bad.yaml" in refused(box, f"plugins:\n  - id: agent-loop\n    config:\n      l0: &l0 [x]\n{levels}")


def test_a_service_must_be_injected_to_be_used(box):
    box.write("greedy.py", GREETER.replace('inject = ["llm"]', 'inject = ["tools"]'))
    errors = refused(box, "plugins: [{name: ./greedy.py}]")
    assert "inject" in errors and "llm" in errors


def test_a_plugin_that_fails_to_load_stops_the_run(box, model):
    box.write("guard.py", "import not_installed_anywhere")
    box.write("p.yaml", "plugins: [{name: ./guard.py}]")
    assert "not_installed_anywhere" in box.run("--patch", "p.yaml", *model.flags, "hi", status=2).stderr
    assert not model.requests


def test_the_seam_frames_bare_deltas(box):
    kinds = [data["chunk"]["type"] for data in of_type(box.events(*greeter(box), "hi"), "assistant/chunk")]
    assert [kind for kind in kinds if kind != "usage"] == ["block-start", "text-delta", "block-end", "finish"]


def test_a_stream_without_finish_is_a_failure(box):
    flags = greeter(box, source=GREETER.replace('yield Finish("stop")', ""))
    assert of_type(box.events(*flags, "--retries", "0", "hi", status=1), "turn/end")[0]["error"]["code"] == "PROTOCOL"


def test_an_option_the_adapter_cannot_honour_is_not_dropped(box):
    result = box.run(*greeter(box), "--thinking", "high", "hi", status=None)
    assert result.returncode and "UNSUPPORTED" in result.stderr


TOOLS = '''
from seamline import hookimpl

inject = ["tools"]

@hookimpl
def apply(ctx, config):
    @ctx.tools.tool
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    async def guard(call, next):
        if call.name == "write":
            raise RuntimeError("the guard broke")
        return await next(call)

    ctx.on("tools/call", guard)
'''


def test_a_typed_function_becomes_a_tool(box, model):
    box.write("mine.py", TOOLS)
    box.write("p.yaml", "plugins: [{name: ./mine.py}]")
    model.script(calls("add", a=20, b=22), says("ok"))
    box.run("--patch", "p.yaml", *model.flags, "go")
    add = next(t["function"] for t in model.requests[0]["tools"] if t["function"]["name"] == "add")
    assert add["description"] == "Add two numbers." and add["parameters"]["properties"]["a"]["type"] == "integer"
    assert model.tool_result() == "42"


def test_a_guard_that_raises_keeps_the_tool_from_running(box, model):
    box.write("mine.py", TOOLS)
    box.write("p.yaml", "plugins: [{name: ./mine.py}]")
    model.script(calls("write", path="out.txt", content="x"), says("ok"))
    box.run("--patch", "p.yaml", *model.flags, "--approve", "all", "go", status=None)
    assert model.requests and not (box.work / "out.txt").exists()
