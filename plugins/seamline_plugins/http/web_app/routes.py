"""The routes that serve the web app's files and render its Markdown."""

import asyncio
from importlib.resources import files
from pathlib import PurePath

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import Response

from seamline import Context
from seamline.http import HttpError, read_body
from seamline_plugins.http.web_app.markdown import as_html

MAX_TEXTS, MAX_CHARACTERS = 50, 200_000  # The same as in markdown.js, which shows a longer text unrendered.

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class _Texts(BaseModel):
    texts: list[str] = Field(max_length=MAX_TEXTS)


def add_routes(ctx: Context) -> None:
    @ctx.http.route("GET /", is_page=True)
    async def page(request: Request) -> Response:
        return _static_file("index.html")

    @ctx.http.route("GET /app/{file}", is_page=True)
    async def asset(request: Request) -> Response:
        return _static_file(request.path_params["file"])

    @ctx.http.route("POST /app/markdown")
    async def markdown(request: Request) -> list[str]:
        texts = (await read_body(request, _Texts)).texts
        if sum(map(len, texts)) > MAX_CHARACTERS:
            raise HttpError(413, "USAGE", f"at most {MAX_CHARACTERS:,} characters are rendered at once.")
        return await asyncio.to_thread(lambda: list(map(as_html, texts)))


def _static_file(name: str) -> Response:
    for file in files(__package__).joinpath("static").iterdir():
        if file.name == name:
            return Response(file.read_bytes(), media_type=_TYPES.get(PurePath(name).suffix))
    raise HttpError(404, "USAGE", "the web app has no such file.")
