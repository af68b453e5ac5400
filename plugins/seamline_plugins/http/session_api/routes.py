"""Each route of the API. docs/server.md describes them."""

from contextlib import aclosing
from dataclasses import asdict

from pydantic import BaseModel, ConfigDict, Field
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from seamline import Context, SeamlineError
from seamline._util import Json
from seamline._util.events import EventType
from seamline.dialogue import Dialogue, usable_models
from seamline.http import HttpError, json_response, read_body
from seamline.sessions import Event, History
from seamline.text import one_line
from seamline_plugins.http.session_api.sessions import Hub, Reader
from seamline_plugins.http.session_api.transcript import page_of

MOST_IN_A_PAGE = 1000


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class _Choice(_Body):
    model: str = Field("", min_length=1)
    thinking: str | None = None


class _New(_Choice):
    fork: str | None = None


class _Message(_Body):
    text: str


class _Command(_Body):
    name: str
    argument: str = ""


class _Answer(_Body):
    id: int
    answer: str


def add_routes(ctx: Context, hub: Hub) -> None:
    _add_server_routes(ctx, hub)
    _add_reading_routes(ctx, hub)
    _add_changing_routes(ctx, hub)


def _add_server_routes(ctx: Context, hub: Hub) -> None:
    @ctx.http.route("GET /api/config")
    async def config(request: Request) -> Json:
        return {"cwd": ctx.cwd, **request.app.state.dump()}

    @ctx.http.route("GET /api/models")
    async def models(request: Request) -> Json:
        async with ctx.sessions.open(stored=False) as blank:
            dialogue = Dialogue(ctx, blank)
            status, problem = dialogue.status(), dialogue.obstacle()
        usable = set(usable_models(ctx))
        usable |= {status.model} if status.model and not problem else set()
        return {"default": status.model, "levels": status.levels, "problem": problem, "models": sorted(usable)}

    @ctx.http.route("GET /api/commands")
    async def commands(request: Request) -> Json:
        return {"commands": ctx.slash.descriptions()}

    @ctx.http.route("GET /api/sessions")
    async def sessions(request: Request) -> Json:
        limit, found = _number(request, "limit", 100, MOST_IN_A_PAGE), list[Json]()
        skip = _number(request, "offset", 0)
        async for each in ctx.sessions.summaries():
            channel = hub.channels.get(each.id)
            live = channel.dialogue if channel and channel.is_held else None
            if each.parent is not None or not (each.first_message or live) or (skip := skip - 1) >= 0:
                continue
            if len(found) == limit:
                return {"sessions": found, "has_more": True}
            activity = {"is_busy": bool(live and live.is_busy), "is_asking": bool(live and live.questions)}
            title = one_line(each.first_message, 100)
            found.append({"id": each.id, "title": title, "cwd": each.cwd, "updated": each.updated, **activity})
        return {"sessions": found, "has_more": False}

    @ctx.http.route("POST /api/sessions")
    async def create(request: Request) -> Response:
        new = await read_body(request, _New)
        if new.model or not new.fork:  # So that a refusal leaves no log behind.
            async with ctx.sessions.open(stored=False) as blank:
                _choose(Dialogue(ctx, blank), new)
        _choose((channel := await hub.create(new.fork)).dialogue, new)
        return json_response(channel.state(), 201)


def _add_reading_routes(ctx: Context, hub: Hub) -> None:
    async def flushed(request: Request) -> str:
        await hub.flush(id := request.path_params["id"])
        return str(id)

    @ctx.http.route("GET /api/sessions/{id}")
    async def state(request: Request) -> Json:
        return (await hub.look_at(request.path_params["id"])).state()

    @ctx.http.route("GET /api/sessions/{id}/events")
    async def events(request: Request) -> Response:
        after = _whole(request.headers.get("last-event-id"), "Last-Event-ID", _number(request, "after", 0))
        if after > (channel := await hub.look_at(request.path_params["id"])).seq:
            await channel.look(again=True)
        if after > channel.seq:
            raise SeamlineError("USAGE", f"there is no event {after}, since the last is {channel.seq}. Start from 0.")
        headers = {"x-accel-buffering": "no"}  # Or nginx holds the events back.
        return StreamingResponse(Reader(channel, after).frames(), headers=headers, media_type="text/event-stream")

    @ctx.http.route("GET /api/sessions/{id}/transcript")
    async def transcript(request: Request) -> Json:
        before, limit = _number(request, "before", 0) or None, _number(request, "limit", 50, MOST_IN_A_PAGE)
        return await page_of(ctx.sessions.read(await flushed(request)), before, max(1, limit))

    @ctx.http.route("GET /api/sessions/{id}/requests/{seq}")
    async def sent(request: Request) -> Json:
        seq, history = _whole(request.path_params["seq"], "seq", 0), History()
        async with aclosing(ctx.sessions.read(await flushed(request), history)) as log:
            async for event in log:
                if event.seq == seq and event.type == EventType.REQUEST_SENT:
                    return _rebuilt(event, history)
        raise HttpError(404, "USAGE", f"event {seq} is no request. Give the seq of a request/sent event.")


def _add_changing_routes(ctx: Context, hub: Hub) -> None:
    @ctx.http.route("PATCH /api/sessions/{id}")
    async def choose(request: Request) -> Json:
        choice = await read_body(request, _Choice)
        _choose((channel := await hub.look_at(request.path_params["id"])).dialogue, choice)
        return channel.state()

    @ctx.http.route("POST /api/sessions/{id}/messages")
    async def send(request: Request) -> Json:
        message = await read_body(request, _Message)
        channel = await hub.held(request.path_params["id"])
        return {"after": channel.seq, "queued": channel.dialogue.send(message.text)}

    @ctx.http.route("DELETE /api/sessions/{id}/queue/{number}")
    async def withdraw(request: Request) -> Json:
        channel = await hub.look_at(request.path_params["id"])
        if (text := channel.dialogue.withdraw(_whole(request.path_params["number"], "the id", 0))) is None:
            raise HttpError(404, "USAGE", "that message is not in the queue. The model may have been given it.")
        return {"text": text}

    @ctx.http.route("POST /api/sessions/{id}/commands")
    async def command(request: Request) -> Json:
        typed = await read_body(request, _Command)
        channel = await hub.held(request.path_params["id"])
        channel.dialogue.run_command(typed.name, typed.argument)
        return {"after": channel.seq}

    @ctx.http.route("POST /api/sessions/{id}/answers")
    async def answer(request: Request) -> Json:
        given = await read_body(request, _Answer)
        (await hub.look_at(request.path_params["id"])).dialogue.answer(given.id, given.answer)
        return {}

    @ctx.http.route("POST /api/sessions/{id}/cancel")
    async def cancel(request: Request) -> Json:
        dialogue = (await hub.look_at(request.path_params["id"])).dialogue
        withdrawn = dialogue.cancel()
        await dialogue.rest()
        return {"withdrawn": withdrawn}

    @ctx.http.route("POST /api/sessions/{id}/close")
    async def close(request: Request) -> Json:
        await (channel := await hub.look_at(request.path_params["id"])).release()
        return channel.state()


def _rebuilt(sent: Event, history: History) -> Json:
    try:
        it = history.rebuild(sent)
    except (LookupError, TypeError, ValueError):
        message = f"the request at event {sent.seq} cannot be rebuilt, since part of the log was lost."
        raise SeamlineError("SESSION_DAMAGED", message) from None
    head = {"route": it.route, "model": it.model, "options": it.options, "system": it.system}
    return head | {"tools": list(map(asdict, it.tools)), "messages": [message.as_json() for message in it.messages]}


def _choose(dialogue: Dialogue, choice: _Choice) -> None:
    before = dialogue.model, dialogue.thinking
    try:
        if choice.model:
            dialogue.choose_model(choice.model)
        if "thinking" in choice.model_fields_set:
            dialogue.choose_thinking(choice.thinking)
    except SeamlineError:  # Both or neither.
        dialogue.model = before[0]
        dialogue.choose_thinking(before[1])
        raise


def _number(request: Request, name: str, default: int, most: int | None = None) -> int:
    number = _whole(request.query_params.get(name), name, default)
    if most and number > most:
        raise SeamlineError("USAGE", f"{name} is at most {most:,}. Ask for it in pages.")
    return number


def _whole(text: str | None, name: str, default: int) -> int:
    if text and not (text.isascii() and text.isdecimal() and len(text) < 19):
        raise SeamlineError("USAGE", f'{name} is a whole number, not "{one_line(text, 40)}".')
    return int(text) if text else default
