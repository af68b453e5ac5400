"""Asks the user for a default model, on the first run and for /setup."""

import re
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit

import httpx

from seamline import SeamlineError, defaults, require_extra
from seamline._util import Json
from seamline.auth import Credentials, store_key
from seamline.llm import Llm, Model
from seamline.network import explain_failure, make_client
from seamline.wire import USER_AGENT
from seamline_plugins.faces.chat.drawing.rows import WARNING, short_number
from seamline_plugins.faces.chat.session import Reloader
from seamline_plugins.faces.chat.terminal.menu import Option
from seamline_plugins.faces.chat.terminal.screen import Screen

MAX_SAVED_MODELS = 200  # How many of a server's models are saved for the menu of /model.
PROBE_TIMEOUT_SECONDS = 10
_KEY, _SERVER, _EMBEDDED = "/key", "/server", "/embedded"  # No route has a slash in its name.


class Setup:
    def __init__(self, llm: Llm, screen: Screen, reloader: Reloader, dump: Json) -> None:
        self._llm, self._screen, self._reloader = llm, screen, reloader
        self._shipped = _shipped_routes(dump)
        self._origin = model_origin(dump)
        self._servers = _saved_servers(dump)  # These stay in the file, since stored sessions may use them.

    async def run(self) -> None:
        rows, settings = await self._choose()
        notice = f"The default model is now {settings['model']}. It is saved in {defaults.path()}."
        if self._origin and not (is_shipped(self._origin) or defaults.path().name in self._origin):
            notice += f" This session uses it, but a model named in {self._origin} overrides the default."
        if self._servers:
            rows.append({"id": "openai-chat", "config": {"routes": self._servers}})
        with defaults.saving([*rows, {"id": "agent-loop", "config": settings}]):
            await self._reloader.reload(notice, model=settings["model"])

    async def _choose(self) -> tuple[list[Json], Json]:
        """Return the rows that the chosen model needs, and the settings of the agent loop."""
        vendors = self._vendors()
        closed = [route for route in vendors if self._llm.refusal(route)]
        vendors = {route: credentials for route, credentials in vendors.items() if route not in closed}
        if closed:
            self._screen.say(f"A policy does not allow {', '.join(sorted(closed))}.")
        ready = filter(self._is_ready, vendors)
        options = [
            *(Option(route, route, f"its key is in {vendors[route].sources()[0]}") for route in ready),
            *([Option(_KEY, "A vendor", "with a key that you type in")] if vendors else []),
            Option(_SERVER, "A server of your own", "Ollama, vLLM, llama.cpp, LM Studio…"),
            Option(_EMBEDDED, "A small model in this process", "no key; a download of a few GB"),
        ]
        choice = await self._screen.choose("Where should the model come from?", options)
        if choice == _SERVER:
            return await self._add_server()
        if choice == _EMBEDDED:
            require_extra("embedded", "mistralrs", "huggingface_hub")
            # A CPU can take minutes to read a long prompt.
            return [{"name": "embedded"}], {"model": "embedded/default", "idle_timeout": 1800}
        if choice == _KEY:
            choice = await self._screen.choose("Which vendor?", [Option(route, route) for route in sorted(vendors)])
            if problem := self._llm.describe(choice).problem:
                raise SeamlineError("USAGE", f"{choice} needs more than a key: {problem}")
            await self._ask_for_key(choice)
        models = {id: self._llm.model(choice, id) for id in self._llm.models(choice)}
        return [], {"model": f"{choice}/{await self._choose_model(model_options(models))}"}

    def _vendors(self) -> dict[str, Credentials]:
        """Return the shipped routes that need a key, except a second route to the same vendor."""
        infos = {route: self._llm.describe(route) for route in self._llm.routes if route in self._shipped}
        return {
            route: info.credentials
            for route, info in infos.items()
            if info.credentials and info.credentials.required and info.catalog not in self._shipped
        }

    def _is_ready(self, route: str) -> bool:
        try:
            return not self._llm.obstacle(route)
        except SeamlineError:  # auth.json cannot be read.
            return False

    async def _ask_for_key(self, route: str) -> None:
        while True:
            key = await self._screen.ask_for_text(f"The key for {route}? It goes into auth.json.", is_secret=True)
            try:
                return store_key(route, key)
            except SeamlineError as error:
                self._screen.show_error(error)

    async def _add_server(self) -> tuple[list[Json], Json]:
        while True:
            typed = await self._screen.ask_for_text("What is the server's URL? For example, http://localhost:11434/v1")
            try:
                url = parse_base_url(typed)
                key, ids = await self._connect(url)
                break
            except SeamlineError as error:
                self._screen.show_error(error)
        if not ids:
            self._screen.say(f"{url}/models lists no model. If it should, press Esc and check the URL.", WARNING)
        id = await self._choose_model([Option(id, id) for id in ids])
        route = urlsplit(url).netloc  # One route per server, so a stored key never goes to another server.
        if key:
            store_key(route, key)
        self._servers[route] = {"base_url": url, "models": {each: {} for each in [*ids[:MAX_SAVED_MODELS], id]}}
        return [], {"model": f"{route}/{id}"}

    async def _connect(self, url: str) -> tuple[str | None, list[str]]:
        try:
            return None, await probe_server(url, None)
        except SeamlineError as error:
            if error.code != "AUTH":
                raise
        key = await self._screen.ask_for_text(
            "The server wants a key. Type it, and it goes into auth.json.", is_secret=True
        )
        return key, await probe_server(url, key)

    async def _choose_model(self, options: list[Option]) -> str:
        if not options:
            return await self._screen.ask_for_text("What is the model's id?")
        question = "Which model? You can also type any other id."  # No default, since the first may cost the most.
        return await self._screen.search(question, options, takes_text=True, has_default=len(options) == 1)


def model_options(models: Mapping[str, Model]) -> list[Option]:
    return [Option(name, name, _model_note(model)) for name, model in models.items()]


def _model_note(model: Model) -> str:
    window = f"{short_number(model.context_window)} tokens" if model.context_window else ""
    price = f"${model.cost.input:g} in, ${model.cost.output:g} out" if model.cost else ""
    return " · ".join(filter(None, [window, price]))


def model_origin(dump: Json) -> str:
    """Return where the agent's model is set, such as `shipped/base.yaml:14`."""
    origins = (row["origin"]["config"].get("model", "") for row in dump["plugins"] if row["id"] == "agent-loop")
    return next(origins, "")


def is_shipped(origin: str) -> bool:
    return origin.startswith("shipped/base.yaml")


def _shipped_routes(dump: Json) -> set[str]:
    """Return the routes that every profile has. All profiles share the default model, so it needs such a route."""
    rows = {row["id"] for row in dump["plugins"] if row["origin"]["row"].startswith("shipped/vendors.yaml")}
    return {route for each in dump["seams"]["llm"]["providers"] if each["id"] in rows for route in each["routes"]}


def _saved_servers(dump: Json) -> dict[str, Json]:
    return {
        name: {"base_url": route["base_url"], "models": {id: {} for id in route["models"]}}
        for row in dump["plugins"]
        if row["id"] == "openai-chat"
        for name, route in row["config"].get("routes", {}).items()
        if defaults.path().name in row["origin"]["config"].get(f"routes.{name}.base_url", "")
    }


def parse_base_url(typed: str) -> str:
    """Complete and check a URL. For example, `localhost:8000` becomes `http://localhost:8000/v1`."""
    with suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(typed if "://" in typed else f"http://{typed}")
        is_valid = url.scheme in ("http", "https") and url.host and 0 < (url.port or 80) < 1 << 16
        if is_valid and not (url.userinfo or re.search(r"\s", typed)):
            return str(url.copy_with(path=url.path.rstrip("/").removesuffix("/chat/completions") or "/v1"))
    raise SeamlineError("USAGE", "that must be a URL such as http://localhost:8000/v1, with no password in it.")


async def probe_server(url: str, key: str | None) -> list[str]:
    """Ask a server for the ids of its models. The list is empty if the server answers but lists none."""
    if key and not (key.isascii() and key.isprintable()):
        raise SeamlineError("USAGE", "the key has a line break or another invalid character. Copy it again.")
    headers = {"user-agent": USER_AGENT} | ({"authorization": f"Bearer {key}"} if key else {})
    try:
        async with make_client(httpx.AsyncClient, timeout=PROBE_TIMEOUT_SECONDS, headers=headers) as client:
            response = await client.get(f"{url}/models")
    except httpx.HTTPError as error:
        raise SeamlineError("TRANSPORT", f"cannot reach {url}: {explain_failure(error, url).message}") from None
    if response.status_code in (401, 403):
        raise SeamlineError("AUTH", f"{url} refused that key. Check the URL and the key.")
    with suppress(ValueError, LookupError, TypeError):
        return [str(model["id"]) for model in response.json()["data"]]
    return []
