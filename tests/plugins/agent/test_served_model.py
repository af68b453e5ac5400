import asyncio
from dataclasses import replace

import pytest

from rig import local_servers as servers
from rig.agent import plugin, run
from seamline import Harness
from seamline_plugins._shared import served_model as module
from seamline_plugins._shared.served_model import ServedModel, served_model


def asking(answers):
    def ask(ctx):
        async def step(step, next):
            answers.extend([await served_model(ctx.llm, step.template) for _ in range(2)])
            return await next(step)

        ctx.on("agent/step", step)

    return plugin(ask, "llm")


async def served(model, **keywords):
    answers = []
    assert (await run(plugins=[asking(answers)], **model.keywords, **keywords)).text == "done"
    assert answers[0] == answers[1] and len(model.requests) == 1
    return answers[0]


@pytest.mark.parametrize(
    ("pages", "expected"),
    [
        (servers.ollama(8192), ServedModel(8192, 3_100_000_000)),
        (servers.ollama(8192, loaded_as="copy:latest"), ServedModel(8192, 3_100_000_000)),
        (servers.ollama(None), ServedModel(4096, 3_100_000_000, is_loaded=False)),
        (servers.ollama(None, remote_host="https://ollama.com:443"), ServedModel(None, 3_100_000_000)),
        (servers.llama_cpp(n_ctx=2048), ServedModel(2048, 361_821_120)),
        (servers.llama_cpp(props={"n_ctx": 2048}), ServedModel(2048, 361_821_120)),
        (servers.vllm(32_768), ServedModel(32_768)),
        (servers.lm_studio(4096), ServedModel(4096, 56_000_000_000)),
        (servers.lm_studio(), ServedModel(None, 56_000_000_000, is_loaded=False)),
        (servers.older_lm_studio(4096), ServedModel(4096)),
        (servers.vllm("large"), None),
        (servers.vllm(-1), None),
        (servers.pages({"/v1/models": [1]}), None),
        (servers.pages({"/v1/models": {"data": "text"}}), None),
        ({}, None),
    ],
)
async def test_a_server_tells_the_loaded_window_and_never_the_trained_window(model, pages, expected):
    model.pages = pages
    assert await served(model) == expected


async def test_a_probe_has_the_key_and_the_headers_of_its_route(model):
    model.pages = servers.vllm(8192)
    await served(model, api_key="secret", set={"openai-chat.routes.adhoc.headers.x-team": "herons"})
    [probe] = model.probes
    assert (probe.headers["authorization"], probe.headers["x-team"]) == ("Bearer secret", "herons")


async def test_a_server_that_tells_nothing_is_asked_once_for_all_sessions(model):
    async with Harness("base", plugins=[asking([])], **model.keywords) as harness:
        await harness.run("one")
        await harness.run("two")
    assert len(model.probes) == 1 and len(model.received) == 2


async def test_a_probe_that_hangs_is_given_up(model, monkeypatch):
    monkeypatch.setattr(module, "TIMEOUT_SECONDS", 0.05)
    model.pages = {"/v1/models": {"body": "{", "then_repeat": b""}}
    assert await served(model) is None


async def test_a_vendors_model_is_not_asked_about(model):
    routed = {"openai-chat.routes.openai-chat.base_url": model.url}
    await run(plugins=[asking([])], model="openai-chat/gpt-5.4", api_key="secret", set=routed)
    assert model.requests and not model.probes


@pytest.mark.parametrize(
    ("route", "url", "expected"),
    [
        ("adhoc", "http://models.example.com/v1", True),
        ("adhoc", "https://192.168.1.4/v1", True),
        ("adhoc", "https://box.tail1.ts.net/v1", True),
        ("vllm", "https://models.example.com/v1", True),
        ("adhoc", "https://api.example.com/v1", False),
        ("ollama", "https://ollama.com:443/v1", False),
    ],
)
def test_only_a_server_of_ones_own_counts_as_self_hosted(route, url, expected):
    assert module._is_self_hosted(route, url) == expected


@pytest.mark.parametrize("is_silent", [False, True])
@pytest.mark.parametrize("cancelled", [0, 1])
async def test_sessions_that_start_together_share_a_probe_even_if_its_owner_is_cancelled(model, is_silent, cancelled):
    def ask(ctx):
        async def step(step, next):
            request = replace(step.template, session=None)
            tasks = [asyncio.create_task(served_model(ctx.llm, request)) for _ in range(20)]
            await asyncio.sleep(0)
            for task in tasks[:cancelled]:
                task.cancel()
            answers.extend(await asyncio.gather(*tasks[cancelled:]))
            return await next(step)

        ctx.on("agent/step", step)

    answers, model.pages = [], {} if is_silent else servers.ollama(8192)
    await run(plugins=[plugin(ask, "llm")], set={"context-window.disabled": True}, **model.keywords)
    assert {each and each.window for each in answers} == {None if is_silent else 8192}
    assert len(model.probes) == (1 if is_silent else 3)
