from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from rig.agent import adapter, dump_config, middleware, patch, plugin, problems, run, scripted, use
from rig.box import GREETER
from seamline import Seam, SeamlineError, hookimpl, require_extra
from seamline._harness.composing import compose
from seamline._harness.flags import Flags
from seamline.testing import calls


class Notes(Seam):
    requires = ("read",)

    def read(self):
        return self.adapter().read()


def notes_provider(route):
    return plugin(lambda ctx: ctx.notes.register([route], SimpleNamespace(read=lambda: route)), "notes")


def notes_tool(ctx):
    ctx.tools.tool(lambda: ctx.notes.read(), name="notes")


async def test_a_third_party_defines_a_seam_in_any_row_order():
    definition = SimpleNamespace(provides={"notes": Notes})
    rows = [plugin(notes_tool, "tools", "notes"), notes_provider("paper"), definition]
    assert (await use(calls("notes"), plugins=rows)).text == "paper"


async def test_with_several_routes_a_consumer_must_name_one():
    rows = [SimpleNamespace(provides={"notes": Notes}), notes_provider("paper"), notes_provider("disk")]
    assert "there are several: paper, disk" in problems(plugins=[*rows, plugin(notes_tool, "tools", "notes")])
    source = "from seamline import hookimpl\ninject = ['tools', 'notes']\n@hookimpl\ndef apply(ctx):\n"
    patch(source + "    ctx.tools.tool(lambda: ctx.notes.read(), name='notes')", "reader.py")
    naming = patch("plugins: [{name: ./reader.py, config: {notes: disk}}]")
    assert (await use(calls("notes"), plugins=rows, patch=naming)).text == "disk"


def test_a_plain_service_is_one_object_for_all_rows():
    seen = []
    users = [plugin(lambda ctx: seen.append(ctx.pool), "pool") for _ in range(2)]
    assert not problems(plugins=[*users, SimpleNamespace(provides={"pool": dict})])
    assert seen[0] is seen[1]


def test_a_duplicate_registration_takes_none_of_its_routes():
    left = []

    def rival(ctx):
        with pytest.raises(SeamlineError, match=r'DUPLICATE_ADAPTER.*"rival".*"openai-responses".*disabled: true'):
            ctx.llm.register(["mine", "openai"], SimpleNamespace(stream=print))
        left.extend(ctx.llm.routes)

    assert not problems(plugins=[plugin(rival, "llm")])
    assert "openai" in left
    assert "mine" not in left


async def test_routes_found_at_start_need_a_claim():
    def discovering(claim):
        def apply(ctx):
            ctx.tools.claim(claim)

            @ctx.lifespan
            @asynccontextmanager
            async def discover():
                ctx.tools.tool(lambda: 4, name="calc__add")
                yield

        return plugin(apply, "tools")

    assert (await use(calls("calc__add"), plugins=[discovering("calc__*")])).text == "4"
    assert "DUPLICATE_ADAPTER" in problems(plugins=[discovering("re*")])
    with pytest.raises(SeamlineError, match="Claim its prefix"):
        await use(calls("calc__add"), plugins=[discovering("other__*")])


@pytest.mark.parametrize("third_fails", [False, True])
async def test_lifespans_start_only_at_start_and_end_in_reverse_on_any_exit(third_fails):
    steps = []

    def living(name, fails=False):
        @asynccontextmanager
        async def life():
            if fails:
                raise OSError("no socket")
            steps.append(f"+{name}")
            yield
            steps.append(f"-{name}")

        return plugin(lambda ctx: ctx.lifespan(life))

    harness, _ = scripted(plugins=[living("a"), living("b"), *[living("c", fails=True)] * third_fails])
    assert not steps
    with pytest.raises(Exception, match="failed to start: OSError: no socket" if third_fails else "the body"):
        async with harness:
            raise RuntimeError("the body")
    assert steps == ["+a", "+b", "-b", "-a"]


def test_a_branch_that_isolates_subprocess_may_not_use_the_outer_shell():
    branch = """
        plugins:
          - id: remote
            isolate: [fs, subprocess%s]
            prefix: remote_
            plugins:
              - {id: remote-fs, name: fs-local}
              - {id: remote-subprocess, name: subprocess-local}
              - {id: remote-bash, name: tool-bash}
    """
    assert '"remote-bash" uses the outer "shell"' in problems(branch % "")
    assert not problems(branch % ", shell" + "          - {id: remote-shell, name: bash}")


def test_a_provider_that_nobody_consumes_is_a_warning():
    assert '"shell" provides shell, which nobody consumes' in dump_config(set="tool-bash.disabled=true")


async def async_apply(ctx):
    pass


@pytest.mark.parametrize(
    ("module", "said"),
    [
        (SimpleNamespace(apply=lambda ctx: None), '"@hookimpl" above it'),
        (SimpleNamespace(apply=hookimpl(async_apply)), "ctx.lifespan"),
        (SimpleNamespace(apply=hookimpl(lambda context: None)), "exactly those names"),
        (async_apply, "names the module"),
        (plugin(lambda ctx: ctx.tools.tool("t"), "tools"), 'name="t"'),
        (plugin(print, api_version=7), "needs plugin API 7, and this Seamline has 1"),
        (SimpleNamespace(api_version=2, apply=hookimpl(lambda ctx, new: None)), "needs plugin API 2"),
        (plugin(print, api_version="1.0"), "must be a whole number"),
        (plugin(print, "lm"), 'Did you mean "llm"?'),
        (plugin(lambda ctx: ctx.on("tool/call", print)), 'Did you mean "tools/call"?'),
        (plugin(lambda ctx: ctx.llm.register("one", object()), "llm"), 'a list of routes: ["one"]'),
        (plugin(lambda ctx: ctx.llm.register(["one"], object()), "llm"), "needs: stream"),
        (plugin(lambda ctx: ctx.fs.adapter(), "fs"), "after apply"),
        (plugin(lambda ctx: ctx.face(print)), "a profile has one face"),
        (plugin(lambda ctx: require_extra("gpu", "not_here")), "install"),
        (plugin(lambda ctx: exit(0)), "SystemExit"),
        (SimpleNamespace(provides={"llm": Notes}), "already defined"),
    ],
)
def test_an_unfit_plugin_is_refused_with_the_fix(module, said):
    assert said in problems(plugins=[module])


@pytest.mark.long
def test_a_broken_package_stops_only_the_profiles_that_name_it(box):
    box.install("acme", {"broken": "import half_installed"})
    assert "--dump-config" in box.run("--help").stdout
    box.run("--dump-config")
    errors = box.run("--patch", patch("plugins: [{name: broken}]"), "hi", status=2).stderr
    assert "of the package acme" in errors
    assert "half_installed" in errors
    box.run("--patch", "p.yaml", "--set", "broken.disabled=true", "--dump-config")


def test_two_packages_with_one_plugin_name_are_both_named(box):
    box.install("acme", {"hi": GREETER})
    box.install("rival", {"hi": GREETER})
    errors = box.run("--patch", patch("plugins: [{name: hi}]"), "hi", status=2).stderr
    assert "acme" in errors
    assert "rival" in errors


def test_all_missing_plugins_are_listed_at_once():
    found = problems("plugins: [{name: acme-one}, {name: acme-two}]")
    assert found.count("install its package beside Seamline") == 2


def test_a_renamed_key_works_and_warns(box):
    box.write("greeter.py", GREETER.replace("    greeting:", "    renamed_keys = {'hello': 'greeting'}\n    greeting:"))
    patch("plugins: [{id: hi, name: ./greeter.py, config: {hello: Hej}}]")
    result = box.run("--patch", "p.yaml", "--model", "greeter/m", "hi")
    assert result.stdout == "Hej\n"
    assert 'p.yaml:1: hi.hello is now called "greeting"' in result.stderr


def test_a_misspelt_key_in_a_nested_plain_model_is_refused():
    source = """
        from pydantic import BaseModel

        class Inner(BaseModel):
            size: int = 1

        class Config(BaseModel):
            inner: Inner = Inner()

        provides = {"thing": dict}
    """
    patch(source, "nested.py")
    assert 'Did you mean "size"?' in problems("plugins: [{name: ./nested.py, config: {inner: {siez: 2}}}]")


async def passes_on(value, next):
    return await next(value)


async def forgets_to_return(value, next):
    await next(value)


@pytest.mark.parametrize(
    ("model", "module", "said"),
    [
        ("own/m", adapter(lambda request: "text"), 'stream of "own" must be an async generator'),
        ("own/m", adapter(print, capabilities=lambda *_: {}), "seamline.llm.Capabilities"),
        ("mock/m", middleware("llm/stream", passes_on), 'middleware of "lambda" must be an async generator'),
        ("mock/m", middleware("agent/step", forgets_to_return), 'middleware of "lambda" must end in "return await'),
    ],
)
async def test_a_function_of_the_wrong_shape_is_named_with_the_right_one(model, module, said):
    with pytest.raises(SeamlineError, match=f"BAD_PLUGIN.*{said}"):
        await run(patch="mock", model=model, plugins=[module])


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("\n\n{}['key']", "(line 3 of the plugin)"),
        ("import neighbour", "cannot import the files beside it"),
        ("from seamline import New\napi_version = 2", "needs plugin API 2, and this Seamline has 1"),
    ],
)
def test_a_file_that_fails_says_where_or_why(box, source, said):
    box.write("mine.py", source.encode())
    assert said in problems("plugins: [{name: ./mine.py}]")


class Inbox(Seam):
    """Uses each hook that a built-in seam uses."""

    events = ("read",)
    prefixed = routed = True

    def add_note(self, text):
        self.shared(list).append(f"{self.caller.id}: {text}")
        self.mark_as_middleware()

    def route_name(self, route):
        return super().route_name(route.lower())

    def wrap(self, event, row, middleware, next):
        return lambda value: f"{row}({middleware(value, next)})"

    def read(self):
        return self.chain("read", "; ".join)(self.shared(list))


def test_a_third_partys_seam_has_the_hooks_of_a_built_in_one():
    def signer(ctx):
        ctx.inbox.add_note("hello")
        ctx.on("inbox/read", lambda notes, next: next(notes).upper())

    source = "from seamline import hookimpl\ninject = ['inbox']\n@hookimpl\ndef apply(ctx):\n"
    patch(source + "    ctx.inbox.register(['MAIL'], 1)", "mail.py")
    rows = patch("plugins: [{id: b, prefix: my_, plugins: [{id: mail, name: ./mail.py}]}]")
    tree = compose(Flags(patch=rows), [SimpleNamespace(provides={"inbox": Inbox}), plugin(signer, "inbox")])
    inbox = tree.service("inbox")
    assert inbox.read() == "signer(SIGNER: HELLO)"
    assert inbox.composed and inbox.adapters == {"my_mail": 1} and inbox.provider("my_mail").endswith("mail.py")


@pytest.mark.parametrize(
    ("key", "providers"),
    [("fs", "fs-local"), ("agent", "agent-loop"), ("user", "user-dialogue, user-terminal, user-unattended")],
)
def test_the_hint_for_a_missing_provider_lists_the_plugins_that_register_one(key, providers):
    found = problems(profile=patch("plugins: []"), plugins=[plugin(lambda ctx: None, key)])
    assert found.endswith(f"Add one of: {providers}.")


def test_a_row_that_names_a_plugins_module_is_told_the_plugins_name():
    assert 'Use its name: "mock".' in problems("plugins: [{name: seamline_plugins.llm.mock}]")


def test_a_third_partys_world_is_kept_in_place_like_a_shipped_one():
    world = SimpleNamespace(__name__="vm", provides={"vm": type("Vm", (), {"must_serve": ("fs",)})})
    assert '"vm" is in the profile, but fs would work outside it' in problems(plugins=[world])


@pytest.mark.parametrize("call", [calls("write", path="made", content=""), calls("bash", command="touch made")])
async def test_a_permit_guard_that_returns_false_refuses_even_with_approve_all(box, call):
    async def guard(permit, next):
        return False

    result = await use(call, plugins=[middleware("sessions/permit", guard)], approve="all")
    assert result.is_error and "refused it" in result.text and not (box.work / "made").exists()
