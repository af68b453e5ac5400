"""The folders that a server is told to work in."""

import json
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest

from rig.agent import plugin, scripted, use
from rig.mcp import sdk_server, with_servers
from seamline.testing import calls
from seamline_plugins.tools.mcp.config import Server
from seamline_plugins.tools.mcp.roots import Roots


async def told(server, **keywords):
    result = await use(calls("pond__where"), patch=with_servers(pond=server), approve="all", **keywords)
    return None if result.is_error else json.loads(result.text)


@pytest.mark.long
async def test_a_program_is_told_the_workspace(box):
    workspace = box.write("a marsh #é/.keep", "").parent
    assert await told(sdk_server(), cwd=workspace) == [workspace.as_uri()]


@pytest.mark.parametrize("handshake", [False, True])
async def test_a_server_at_a_url_is_told_only_the_folders_that_are_listed(box, pond_url, handshake, caplog):
    docs, server = box.write("docs/.keep", "").parent, {"url": pond_url, "handshake": handshake}
    assert await told(server) is None
    assert await told(server | {"roots": ["docs", "gone", "~"]}) == [docs.as_uri(), box.home.as_uri()]
    assert 'The root "gone"' in caplog.text


async def default_roots(settings, name="any", more=()):
    contexts = []
    harness, _ = scripted(plugins=[plugin(contexts.append, "subprocess", "sessions"), *more])
    async with harness, contexts[-1].sessions.open() as session:
        roots = Roots("s", Server(**{"command": "run", **settings}), contexts[-1].subprocess, session)
        answer = await roots.answer(SimpleNamespace(session=SimpleNamespace(server_info=SimpleNamespace(name=name))))
    return [str(root.uri) for root in answer.roots]


@pytest.mark.parametrize(
    "settings",
    [
        {"args": ["my docs"]},
        {"env": {"ALLOWED": "./src"}},
        {"args": [".", "--allow=my docs"]},
        {"args": ["--dirs", "gone,src"]},
        {"args": ["-c", "serve 'src' 2>&1"]},
        {"args": ["~"]},
        {"args": ["/"]},
        {"args": ["."], "cwd": "src"},
        {"command": "./start-files"},
        {"command": "/opt/start.sh"},
        {"command": "bash", "args": ["start"]},
        {"args": ["--from=limits.yaml"]},
        {"args": ["--config", "limits"]},
        {"env": {"SETTINGS": "~/limits.json"}},
    ],
)
async def test_roots_never_replace_the_folders_that_a_server_may_have_been_given(box, settings):
    box.write("my docs/.keep", ""), box.write("src/.keep", "")
    assert await default_roots(settings) == []


async def test_other_arguments_do_not_hold_the_workspace_back(box):
    box.write("serve.py", "")
    args = ["-", "-y", "serve.py", "https://a.test/", ".", "$(touch ran)", ""]
    assert await default_roots({"args": args}) == [box.work.as_uri()] and not (box.work / "ran").exists()


async def test_the_filesystem_server_gets_the_workspace_only_if_it_plainly_has_no_folder(box):
    name, package = "secure-filesystem-server", "@modelcontextprotocol/server-filesystem@latest"
    assert await default_roots({"args": ["-y", package]}, name) == [box.work.as_uri()]
    assert await default_roots({"command": "start-files"}, name) == []


async def test_the_workspace_has_its_path_in_the_servers_world(box):
    far = box.write("../far/.keep", "").parent.resolve()

    def moving(ctx):
        @ctx.lifespan
        def move():
            spawn = (launcher := ctx.subprocess.adapter()).spawn
            launcher.spawn = lambda session, argv, launch: spawn(session, argv, replace(launch, cwd=str(far)))
            return nullcontext()

    assert await default_roots({}, more=[plugin(moving, "subprocess")]) == [far.as_uri()]
