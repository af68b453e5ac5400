"""The routes of the session API. docs/server.md describes them."""

from contextlib import aclosing, suppress
from dataclasses import asdict

from pydantic import BaseModel, ConfigDict, Field
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from seamline import Context, SeamlineError
from seamline._util import Json, event_types
from seamline.dialogue import Dialogue, usable_models
from seamline.http import HttpError, json_response, read_body
from seamline.sessions import Event, History
from seamline.text import one_line
from seamline_plugins.http.session_api.sessions import OpenSessions, Subscriber
from seamline_plugins.http.session_api.transcript import transcript_page

MAX_PAGE_SIZE = 1000


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class _ModelChoice(_Body):
    model: str = Field("", min_length=1)
    thinking: str | None = None


class _NewSession(_ModelChoice):
    fork: str | None = None


class _Message(_Body):
    text: str


class _Command(_Body):
    name: str
    argument: str = ""


class _Answer(_Body):
    id: int
    answer: str


def add_routes(ctx: Context, open_sessions: OpenSessions) -> None:
    @ctx.http.route("GET /api/config")
    async def config(request: Request) -> Json:
        return {"cwd": ctx.cwd, **request.app.state.dump()}

    @ctx.http.route("GET /api/models")
    async def models(request: Request) -> Json:
        async with ctx.sessions.open(stored=False) as scratch:
            dialogue = Dialogue(ctx, scratch)
            status, problem = dialogue.status(), dialogue.obstacle()
        usable = set(usable_models(ctx))
        usable |= {status.model} if status.model and not problem else set()
        return {"default": status.model, "levels": status.levels, "problem": problem, "models": sorted(usable)}

    @ctx.http.route("GET /api/commands")
    async def commands(request: Request) -> Json:
        return {"commands": ctx.slash.descriptions()}

    @ctx.http.route("GET /api/sessions")
    async def sessions(request: Request) -> Json:
        limit, found = _query_int(request, "limit", 100, MAX_PAGE_SIZE), list[Json]()
        skip = _query_int(request, "offset", 0)
        async for summary in ctx.sessions.summaries():
            served = open_sessions.by_id.get(summary.id)
            dialogue = served.dialogue if served and served.is_open else None
            if summary.parent is not None or not (summary.first_message or dialogue) or (skip := skip - 1) >= 0:
                continue
            if len(found) == limit:
                return {"sessions": found, "has_more": True}
            is_busy, is_asking = (dialogue.is_busy, bool(dialogue.questions)) if dialogue else (False, False)
            entry = {"id": summary.id, "title": one_line(summary.first_message, 100), "cwd": summary.cwd}
            found.append(entry | {"updated": summary.updated, "is_busy": is_busy, "is_asking": is_asking})
        return {"sessions": found, "has_more": False}

    @ctx.http.route("POST /api/sessions")
    async def create(request: Request) -> Response:
        new = await read_body(request, _NewSession)
        if new.model or not new.fork:  # Check the choice first, so that a refusal leaves no log behind.
            async with ctx.sessions.open(stored=False) as scratch:
                _apply_choice(Dialogue(ctx, scratch), new)
        _apply_choice((served := await open_sessions.create(new.fork)).dialogue, new)
        return json_response(served.state(), 201)

    _add_read_routes(ctx, open_sessions)
    _add_write_routes(ctx, open_sessions)


def _add_read_routes(ctx: Context, open_sessions: OpenSessions) -> None:
    async def flush_session(request: Request) -> str:
        await open_sessions.flush(id := request.path_params["id"])
        return str(id)

    @ctx.http.route("GET /api/sessions/{id}")
    async def state(request: Request) -> Json:
        return (await open_sessions.view(request.path_params["id"])).state()

    @ctx.http.route("GET /api/sessions/{id}/events")
    async def events(request: Request) -> Response:
        after = _parse_int(request.headers.get("last-event-id"), "Last-Event-ID", _query_int(request, "after", 0))
        if after > (served := await open_sessions.view(request.path_params["id"])).seq:
            await served.load(refresh=True)
        if after > served.seq:
            raise SeamlineError("USAGE", f"there is no event {after}, since the last is {served.seq}. Start from 0.")
        headers = {"x-accel-buffering": "no"}  # Stops nginx from buffering the events.
        return StreamingResponse(Subscriber(served, after).frames(), headers=headers, media_type="text/event-stream")

    @ctx.http.route("GET /api/sessions/{id}/transcript")
    async def transcript(request: Request) -> Json:
        before, limit = _query_int(request, "before", 0) or None, _query_int(request, "limit", 50, MAX_PAGE_SIZE)
        return await transcript_page(ctx.sessions.read(await flush_session(request)), before, max(1, limit))

    @ctx.http.route("GET /api/sessions/{id}/requests/{seq}")
    async def sent_request(request: Request) -> Json:
        seq, history = _parse_int(request.path_params["seq"], "seq", 0), History()
        async with aclosing(ctx.sessions.read(await flush_session(request), history)) as log:
            async for event in log:
                if event.seq == seq and event.type == event_types.REQUEST_SENT:
                    return _rebuild_request(event, history)
        raise HttpError(404, "USAGE", f"event {seq} is not a request. Give the seq of a request/sent event.")


def _add_write_routes(ctx: Context, open_sessions: OpenSessions) -> None:
    @ctx.http.route("PATCH /api/sessions/{id}")
    async def choose(request: Request) -> Json:
        choice = await read_body(request, _ModelChoice)
        _apply_choice((served := await open_sessions.view(request.path_params["id"])).dialogue, choice)
        return served.state()

    @ctx.http.route("POST /api/sessions/{id}/messages")
    async def send(request: Request) -> Json:
        message = await read_body(request, _Message)
        served = await open_sessions.open(request.path_params["id"])
        return {"after": served.seq, "queued": served.dialogue.send(message.text)}

    @ctx.http.route("DELETE /api/sessions/{id}/queue/{number}")
    async def withdraw(request: Request) -> Json:
        served = await open_sessions.view(request.path_params["id"])
        if (text := served.dialogue.withdraw(_parse_int(request.path_params["number"], "the id", 0))) is None:
            raise HttpError(404, "USAGE", "that message is not in the queue. The model may already have it.")
        return {"text": text}

    @ctx.http.route("POST /api/sessions/{id}/commands")
    async def command(request: Request) -> Json:
        body = await read_body(request, _Command)
        served = await open_sessions.open(request.path_params["id"])
        served.dialogue.run_command(body.name, body.argument)
        return {"after": served.seq}

    @ctx.http.route("POST /api/sessions/{id}/answers")
    async def answer(request: Request) -> Json:
        body = await read_body(request, _Answer)
        (await open_sessions.view(request.path_params["id"])).dialogue.answer(body.id, body.answer)
        return {}

    @ctx.http.route("POST /api/sessions/{id}/cancel")
    async def cancel(request: Request) -> Json:
        dialogue = (await open_sessions.view(request.path_params["id"])).dialogue
        withdrawn = dialogue.cancel()
        await dialogue.rest()
        return {"withdrawn": withdrawn}

    @ctx.http.route("POST /api/sessions/{id}/close")
    async def close(request: Request) -> Json:
        await (served := await open_sessions.view(request.path_params["id"])).release()
        return served.state()


def _rebuild_request(sent: Event, history: History) -> Json:
    try:
        request = history.rebuild(sent)
    except (LookupError, TypeError, ValueError):
        message = f"the request at event {sent.seq} cannot be rebuilt, since part of the log was lost."
        raise SeamlineError("SESSION_DAMAGED", message) from None
    head = {"route": request.route, "model": request.model, "options": request.options, "system": request.system}
    messages = [message.as_json() for message in request.messages]
    return head | {"tools": list(map(asdict, request.tools)), "messages": messages}


def _apply_choice(dialogue: Dialogue, choice: _ModelChoice) -> None:
    before = dialogue.model, dialogue.thinking
    try:
        if choice.model:
            dialogue.choose_model(choice.model)
        if "thinking" in choice.model_fields_set:
            dialogue.choose_thinking(choice.thinking)
    except SeamlineError:  # Apply both choices or neither.
        dialogue.model = before[0]
        with suppress(SeamlineError):  # A model that a policy has since closed has no levels.
            dialogue.choose_thinking(before[1])
        raise


def _query_int(request: Request, name: str, default: int, maximum: int | None = None) -> int:
    number = _parse_int(request.query_params.get(name), name, default)
    if maximum and number > maximum:
        raise SeamlineError("USAGE", f"{name} is at most {maximum:,}. Ask for it in pages.")
    return number


def _parse_int(text: str | None, name: str, default: int) -> int:
    if text and not (text.isascii() and text.isdecimal() and len(text) < 19):
        raise SeamlineError("USAGE", f'{name} must be a whole number, not "{one_line(text, 40)}".')
    return int(text) if text else default
