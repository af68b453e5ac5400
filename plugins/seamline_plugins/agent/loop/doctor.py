"""Checks for `seamline doctor` that the model can be used. It only requests the route's model list, which is free."""

from collections.abc import AsyncIterator
from dataclasses import replace

from seamline import Finding, SeamlineError
from seamline.agent import AgentConfig
from seamline.llm import Llm, LlmError, Request


async def check_model(llm: Llm, config: AgentConfig) -> AsyncIterator[Finding]:
    try:
        route, model = llm.resolve(config.model, by_credential=not config.api_key)
    except SeamlineError as error:
        yield Finding("problem", error.message, "Name another with --model, or in agent-loop.model.")
        return
    name, info = f"{route}/{model}", llm.describe(route)
    if obstacle := info.problem if config.api_key else llm.obstacle(route):
        fix = f"{obstacle[0].upper()}{obstacle[1:]}"
        yield Finding("problem", f"{name} cannot be used yet. --model chooses another.", fix)
        return
    sources = ["--api-key"] if config.api_key else info.credentials.sources() if info.credentials else []
    key = f"the credential in {sources[0]}" if sources else "no key"
    yield Finding("ok", f"the model is {name}, with {key}")
    request = Request(route=route, model=model, **config.options)
    if request.thinking == "off" and llm.model(route, model).levels == []:  # The model never thinks.
        request = replace(request, thinking=None)
    if lacking := llm.capabilities(route, model).lacking(request):
        fix = "Leave that out, or choose another model."
        yield Finding("problem", f"{name} cannot take {', '.join(lacking)}.", fix)
    try:
        listed = await llm.list_models(route)
    except LlmError as error:
        yield _listing_failure(route, error, is_key_untried=bool(config.api_key))
        return
    if listed and not any(model in (id, id.partition(":")[0]) for id in listed):
        fix = f'Unless it is an alias, run "seamline models refresh {route}" and pick from "seamline models {route}/".'
        yield Finding("warning", f'the server of {route} answers, but does not list "{model}".', fix)
    elif listed is not None:
        yield Finding("ok", f"the server of {route} answers")


def _listing_failure(route: str, error: LlmError, is_key_untried: bool) -> Finding:
    if error.code == "AUTH" and is_key_untried:
        fix = f"Store it: seamline auth login {route}"
        return Finding("warning", "the key of --api-key is tried only by a run.", fix)
    if error.code == "AUTH":
        return Finding("problem", f"{route}: {error}", f"Give it another credential: seamline auth login {route}")
    if error.code in ("TRANSPORT", "QUOTA", "SERVER"):
        return Finding("problem", f"{route}: {error}")
    return Finding("warning", f"{route} gives no list of models, so only a run can tell if it works. {error}")
