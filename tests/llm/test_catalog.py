"""The catalog, and finding a model in it."""

import json
from datetime import date, timedelta
from functools import reduce

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rig.agent import adapter, dump_config, failure, llm_of, logged, patch, plugin, problems, run
from rig.server import fails, json_reply, says
from seamline import Harness, SeamlineError
from seamline.llm import Cost, Finish, Model, Request, RouteInfo, TextDelta, Usage, catalog
from seamline.llm.catalog import shipped_routes


def routes(model, **listed):
    """Each route is its ids, and lacks its key if its name has "shut" in it."""
    made = {
        name: {
            "base_url": model.url,
            "models": {id: {} for id in ids},
            "api_key_env": name.upper() if "shut" in name else None,
        }
        for name, ids in listed.items()
    }
    return patch(json.dumps({"plugins": [{"id": "openai-chat", "config": {"routes": made}}]}))


async def test_each_layer_wins_over_the_one_before_field_by_field(model):
    model.pages["/v1/models"] = json_reply(
        {"data": [{"id": "gpt-5.4", "name": "listed", "context_length": 2, "max_output_tokens": 2}]}
    )
    profile = patch(f"""
        plugins:
          - name: model-overrides
            config: {{models: {{"*/gpt-5*": {{thinking: [max]}}}}}}
          - id: openai-responses
            config:
              routes:
                openai:
                  base_url: {model.url}
                  api_key: k
                  models: {{gpt-5.4: {{context_window: 3, max_tokens: 3}}}}
    """)
    adding = plugin(lambda ctx: ctx.llm.add_models({"openai/gpt-5.4": Model(max_tokens=4, thinking=["low"])}), "llm")
    await llm_of(patch=profile).refresh_models("openai")
    model.pages.clear()
    found = llm_of(adding, patch=profile).model("openai", "gpt-5.4")
    assert found.cost == llm_of().model("openai", "gpt-5.4").cost is not None
    assert (found.name, found.context_window, found.max_tokens, found.levels) == ("listed", 3, 4, ["max"])


entries = st.fixed_dictionaries(
    {},
    optional={
        "name": st.sampled_from("ab"),
        "max_tokens": st.integers(1, 3),
        "thinking": st.sampled_from([[], ["low"], {"high": 9}]),
        "headers": st.dictionaries(st.sampled_from("xy"), st.sampled_from("12")),
    },
)


@given(st.lists(entries))
def test_a_merge_takes_the_last_word_on_each_field_and_each_header(layers):
    expected = {key: value for layer in layers for key, value in layer.items()}
    expected["headers"] = {key: value for layer in layers for key, value in layer.get("headers", {}).items()}
    assert vars(reduce(Model.under, map(Model.model_validate, layers), Model())) == vars(Model(**expected))


@pytest.mark.parametrize("route", sorted({*shipped_routes()} - {"openrouter", "ollama", "llama-cpp", "lmstudio"}))
def test_every_shipped_model_can_be_asked_at_each_of_its_levels(route):
    llm = llm_of(patch=["vertex", "bedrock"])
    provider = llm.adapter(route)
    assert llm.models(route)
    for id in llm.models(route):
        for level in llm.capabilities(route, id).thinking:
            request = Request(route=route, model=id, thinking=level)
            assert provider.prepare(request, provider._target(route, id)).body


@pytest.mark.parametrize(
    ("usage", "long_cache", "dollars"),
    [
        (Usage(50, 10, 30, 20), False, 50 + 10 * 2 + 30 * 0.1 + 20 * 1.25),
        (Usage(50, 10, 30, 20), True, 50 + 10 * 2 + 30 * 0.1 + 20 * 2),
        (Usage(51, 10, 30, 20), False, 101 * 3 + 10 * 4),
        (Usage(2000), False, 2000 * 5),
    ],
)
def test_a_price_has_cache_rates_and_tiers(usage, long_cache, dollars):
    tiers = [{"above": 1000, "input": 5, "output": 6}, {"above": 100, "input": 3, "output": 4}]
    cost = Cost(input=1, output=2, cache_read=0.1, cache_write=1.25, cache_write_long=2, tiers=tiers)
    assert cost.of(usage, long_cache) * 1e6 == pytest.approx(dollars)


@pytest.mark.parametrize(("usage", "cost"), [(Usage(1_000_000), 3), (Usage(1, cost=7), 7), (Usage(), None)])
async def test_any_adapters_models_are_found_and_priced(usage, cost):
    async def stream(request):
        yield TextDelta(f"{request.route} {request.model}")
        yield usage
        yield Finish("stop")

    own = adapter(stream, describe=lambda route: RouteInfo(models={"org/tiny": Model(cost=Cost(input=3, output=0))}))
    result = await run(model="org/tiny", plugins=[own])
    assert (result.text, result.usage.cost) == ("own org/tiny", cost)


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("east/anything/at-all", "east/anything/at-all"),
        ("ZORB", "east/zorb"),
        ("orb-2", "west/maker/zorb-2"),
        ("zorb-2", "west/maker/zorb-2"),
        ("vole", "east/vole"),
        ("quill", "east/quill-1"),
        ("yak", "shut/yak-1"),
        ("wren", "AMBIGUOUS_MODEL.*east/wren\n.*west/wren$"),
        ("emu", r"AUTH.*shut/emu +\(set SHUT,.*shut2/emu +\(set SHUT2,"),
        ("zorbb", 'MODEL_NOT_FOUND.*Did you mean "zorb"'),
        ("eastt/zorb", 'MODEL_NOT_FOUND.*Did you mean "east"'),
        ("east", "MODEL_NOT_FOUND.*Write east/MODEL"),
    ],
)
def test_a_name_is_a_route_and_an_id_or_an_id_or_a_part_of_one(model, name, found):
    east = ["zorb", "vole", "wren", "quill-1", "quill-1-2026-01-02"]
    listed = routes(
        model, east=east, west=["maker/zorb-2", "wren"], shut=["vole", "wren", "yak-1", "emu"], shut2=["emu"]
    )
    if found[0].islower():
        assert "/".join(llm_of(patch=listed).resolve(name)) == found
    else:
        with pytest.raises(SeamlineError, match=f"(?s){found}"):
            llm_of(patch=listed).resolve(name)


async def test_a_typed_key_goes_to_the_one_route_that_fits_and_never_follows_a_guess(model):
    listed = routes(model, east=["vole"], shut=["vole", "yak-1"])
    await run(patch=listed, model="yak", api_key="typed")
    assert model.headers[0]["authorization"] == "Bearer typed"
    assert (await failure(patch=listed, model="vole", api_key="typed")).code == "AMBIGUOUS_MODEL"


async def test_a_session_keeps_what_a_name_was_resolved_to(model):
    id = (await run(patch=routes(model, east=["quill-1"]), model="quill")).session_id
    await run(patch=routes(model, east=["quill-1", "quill-2"]), resume=id)
    assert model.requests[1]["model"] == "quill-1" and logged(id, "turn/model") == [{"model": "east/quill-1"}]


async def test_resuming_with_a_model_that_is_gone_says_so_and_offers_the_way_on(model):
    id = (await run(patch=routes(model, east=[]), model="east/old")).session_id
    way_on = f"--resume {id} --model"
    model.script(fails(404, "The model `old` does not exist."), says("back"))
    retired = await failure(patch=routes(model, east=[]), resume=id)
    unrouted = await failure(patch=routes(model, west=["east/old"]), resume=id)
    for error, cause in ((retired, "does not exist"), (unrouted, 'no route "east"')):
        assert error.code == "MODEL_NOT_FOUND"
        assert all(words in error.message for words in ("east/old, is gone", cause, way_on))
    assert (await run(patch=routes(model, west=[]), resume=id, model="west/new")).text == "back"


async def test_a_route_can_borrow_a_catalog_without_taking_its_names():
    llm = llm_of()
    assert llm.model("openai-chat", "gpt-5.2") == llm.model("openai", "gpt-5.2")
    for id in ("gpt-5.4", "gpt-19"):
        assert llm.model("openai-chat", id).compat["thinking_with_tools"] is False
        assert "thinking_with_tools" not in llm.model("openai", id).compat
    assert "gpt-5.4" not in llm.models("openai-chat")


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("catalog: opnai", 'Did you mean "openai"'),
        ("models: {m: {compat: {system_rol: x}}}", 'in the model "m", compat has no flag "system_rol"'),
        ("models: {m: {compat: {system_role: x}}}", "compat.system_role"),
        ("models: {m: {thinking: [hi]}}", "thinking"),
        ("models: {m: {cost: {input: 1}}}", "output: this setting is required"),
        ("models: {m: {cost: {input: 1, output: 1, changes: [{since: March, input: 2, output: 2}]}}}", "since"),
        ("models: {m: {cost: {input: 1, output: 1, changes: [{since: 2027-03-01, input: 2}]}}}", "output"),
        ("base_url: /v1", "must be a URL"),
        ("oauth: {client_id: a, token_url: 'http://lab/token', device_url: 'https://lab/d'}", "https"),
    ],
)
def test_a_mistake_in_a_route_is_found_at_composition(setting, said):
    assert said in problems(f"plugins: [{{id: openai-chat, config: {{routes: {{groq: {{{setting}}}}}}}}}]")


async def test_a_models_compat_is_over_its_routes(model):
    models = "{test-*: {compat: {system_role: developer, lacks: [top_p]}}}"
    route = f"openai-chat.routes.adhoc={{compat: {{lacks: [stop]}}, models: {models}}}"
    await run(set=route, **model.keywords)
    assert model.requests[0]["messages"][0]["role"] == "developer"
    error = await failure(set=[route, "agent-loop.top_p=1", "agent-loop.stop=[x]"], **model.keywords)
    assert "cannot take top_p, stop" in error.message


async def test_a_listing_that_is_damaged_stops_nothing(box, model, caplog):
    box.write("../home/.seamline/models/east.json", '{"format": 1, "models": {"a": {"cost": 3}}}')
    async with Harness(patch=routes(model, east=[]), model="east/a") as harness:
        await harness.run("go")
    assert "seamline models refresh east" in caplog.text


async def test_a_second_way_to_the_same_account_makes_no_name_ambiguous(model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "k")
    model.pages["/v1/models"] = json_reply({"data": [{"id": "gpt-5.4"}]})
    llm = llm_of(set=f"openai-chat.routes.openai-chat.base_url={model.url}")
    await llm.refresh_models("openai-chat")
    assert llm.resolve("gpt-5.4") == ("openai", "gpt-5.4")


def test_a_key_pasted_as_a_variables_name_is_refused_and_not_shown():
    pasted = "openai-chat.routes.groq.api_key_env=gsk_secret123"
    assert "in capitals" in (said := problems(set=pasted)) and "secret123" not in said + dump_config(set=pasted)


def test_a_dump_with_the_clouds_composes_again():
    assert not problems(profile=patch(dump_config(patch=["vertex", "bedrock"])))


def test_an_override_lists_no_model_and_one_for_no_route_is_a_warning():
    profile = patch("plugins: [{name: model-overrides, config: {models: {groq/typo: {}, labb/m: {}}}}]")
    assert "typo" not in llm_of(patch=profile).models("groq")
    assert "no route fits labb/m" in dump_config(patch=profile)


@pytest.mark.parametrize(
    ("name", "dollars"),
    [("anthropic/claude-haiku-4-5", 0.01), ("openai/gpt-5.4", 0.01), ("google/gemini-3.8-flash", 0.014)],
)
def test_a_vendors_web_search_has_a_price(name, dollars):
    assert llm_of().model(*name.split("/")).cost.search == dollars


def priced(*changes):
    return {"input": 1, "output": 1, "changes": [{"since": day, "input": at, "output": at} for day, at in changes]}


async def test_a_request_has_the_price_of_the_day_on_which_it_is_made(monkeypatch):
    days = [date(2030, 2, 28)]
    monkeypatch.setattr(catalog, "_today", lambda: days[-1])

    async def stream(request):
        days.append(days[-1] + timedelta(1))  # Midnight passes during each reply.
        yield TextDelta("ok")
        yield Usage(1_000_000)
        yield Finish("stop")

    models = {"own/m": {"cost": priced(("2030-03-02", 7), ("2030-03-01", 3))}}
    profile = patch(json.dumps({"plugins": [{"name": "model-overrides", "config": {"models": models}}]}))
    async with Harness(patch=profile, model="own/m", plugins=[adapter(stream)]) as harness:
        assert [(await harness.run("go")).usage.cost for _ in range(4)] == [1, 3, 7, 7]


days = st.dates(date(2030, 1, 1), date(2030, 1, 9))


@given(st.dictionaries(days, st.integers(2, 9)), days)
def test_the_latest_change_that_has_begun_is_in_force_in_any_order(changes, day):
    cost = Cost(**priced(*changes.items()), cache_read=0.5)._on(day)
    begun = [since for since in changes if since <= day]
    assert (cost.input, cost.cache_read) == ((changes[max(begun)], None) if begun else (1, 0.5))
    assert {change.since for change in cost.changes} == changes.keys() - begun


def test_two_prices_for_one_day_are_refused():
    with pytest.raises(ValueError, match="same day"):
        Cost(**priced(("2030-01-01", 2), ("2030-01-01", 3)))


async def test_a_listing_keeps_its_dated_prices_and_an_earlier_releases_listing_opens(box, monkeypatch):
    monkeypatch.setattr(catalog, "_today", lambda: date(2030, 6, 1))
    old = {"m": {"context_window": 9, "cost": {"input": 1.0, "output": 2.0}}}
    box.write("../home/.seamline/models/vllm.json", json.dumps({"format": 1, "time": 1, "models": old}))
    assert llm_of().model("vllm", "m").cost == Cost(input=1, output=2)
    llm_of()._catalog.store_listing("vllm", {"m": Model(cost=priced(("2030-01-01", 5)))})
    assert llm_of().model("vllm", "m").cost.input == 5


@pytest.mark.parametrize(
    "name",
    ["deepseek/deepseek-r1", "qwen/qwen3-coder-plus", "google/gemini-2.5-flash", "bedrock/anthropic.claude-opus-5"],
)
def test_an_id_that_cannot_be_called_is_not_listed_and_passes_for_no_other(name):
    llm, (route, id) = llm_of(patch="bedrock"), name.split("/")
    assert id not in llm.models(route) and llm.model(route, id).cost
    with pytest.raises(SeamlineError, match=f"MODEL_NOT_FOUND.*retired on {route}.*write {name}"):
        llm.resolve(id)
    assert llm.resolve(name) == (route, id)


def test_an_alias_has_the_facts_of_the_model_that_it_stands_for():
    llm = llm_of()
    assert "minimal" not in llm.model("google", "gemini-flash-latest").levels
    assert llm.model("mistral", "mistral-large-latest").cost == llm.model("mistral", "mistral-large-4").cost


@pytest.mark.parametrize(
    ("routes", "name", "advice"),
    [
        ([], "bedrock/x", "add --patch bedrock"),
        ([], "litellm-cohere/x", "add --patch litellm-sdk"),
        (["litellm-cohere", "litellm-cerebras"], "litellm-sdk/cohere/x", 'no route. Did you mean "litellm-cohere"'),
        (["litellm-cohere"], "litellm-coher/x", 'either. Did you mean "litellm-cohere"'),
    ],
)
def test_a_patch_is_advised_only_if_its_routes_are_missing(routes, name, advice):
    llm = llm_of(set=[f"openai-chat.routes.{route}.base_url=http://localhost:1/v1" for route in routes])
    with pytest.raises(SeamlineError, match=advice):
        llm.resolve(name)
