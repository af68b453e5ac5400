import asyncio
from importlib.resources import files
from pathlib import PurePath

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import Response

from seamline import Context
from seamline.http import HttpError, read_body
from seamline_plugins.http.web_app.markdown import as_html

MOST_TEXTS, MOST_CHARACTERS = 50, 200_000  # As in markdown.js, which shows a longer text as it is.

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class _Texts(BaseModel):
    texts: list[str] = Field(max_length=MOST_TEXTS)


def add_routes(ctx: Context) -> None:
    @ctx.http.route("GET /", is_page=True)
    async def page(request: Request) -> Response:
        return _file("index.html")

    @ctx.http.route("GET /app/{file}", is_page=True)
    async def part(request: Request) -> Response:
        return _file(request.path_params["file"])

    @ctx.http.route("POST /app/markdown")
    async def markdown(request: Request) -> list[str]:
        texts = (await read_body(request, _Texts)).texts
        if sum(map(len, texts)) > MOST_CHARACTERS:
            raise HttpError(413, "USAGE", f"at most {MOST_CHARACTERS:,} characters are rendered at once.")
        return await asyncio.to_thread(lambda: list(map(as_html, texts)))


def _file(name: str) -> Response:
    for file in files(__package__).joinpath("static").iterdir():
        if file.name == name:
            return Response(file.read_bytes(), media_type=_TYPES.get(PurePath(name).suffix))
    raise HttpError(404, "USAGE", "the web app has no such file.")
