"""Asks a self-hosted server what it knows of a model: Ollama, llama.cpp, vLLM or LM Studio."""

import asyncio
import ipaddress
import re
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from seamline import SeamlineError
from seamline._util import logger
from seamline.llm import Llm, Request
from seamline.sessions import Recording
from seamline.wire import HttpAdapter

TIMEOUT_SECONDS = 5
SILENT_SECONDS = 120  # How long a server that told nothing is left alone.
OLLAMA_DEFAULT_WINDOW = 4096
_LOCAL_ROUTES = ("ollama", "vllm", "llama-cpp", "lmstudio")
_LOCAL_NAME = r"[^.]+|.*\.(localhost|local|lan|internal|home\.arpa|ts\.net)"
_MAGNITUDES = {"K": 1e3, "M": 1e6, "B": 1e9, "T": 1e12}

Get = Callable[[str], Awaitable[Any]]


class ServedModel(NamedTuple):
    window: int | None  # In tokens, as the model is loaded. It may have been trained for far more.
    parameters: int | None = None
    is_loaded: bool = True  # If not, `window` is only the server's usual default.


class _Servers:
    """What all the sessions of a process share, by route and model."""

    def __init__(self) -> None:
        self.probes: dict[tuple[str, str], asyncio.Future[ServedModel | None]] = {}  # Those that are running.
        self.silent_until: dict[tuple[str, str], float] = {}


async def served_model(llm: Llm, request: Request, *, refresh: bool = False) -> ServedModel | None:
    """Return what the request's server says of the request's model, or None. A failure is never raised.

    The session keeps the answer until `refresh`. A vendor's server is not asked, and no server is asked in a replay.
    """
    key = request.route, request.model
    known: dict[tuple[str, str], ServedModel | None] = (
        request.session.memo(ServedModel, dict) if request.session else {}
    )
    if refresh or key not in known:
        known[key] = await _ask_server(llm, request, refresh) or known.get(key)
    return known[key]


async def _ask_server(llm: Llm, request: Request, refresh: bool) -> ServedModel | None:
    key = request.route, request.model
    if Recording.ROUTE in llm.routes or request.route not in llm.routes:
        return None
    if not isinstance(adapter := llm.adapter(request.route), HttpAdapter) or llm.model(*key).cost:
        return None
    try:
        if not _is_self_hosted(request.route, adapter.base_url(request.route)):
            return None
    except ValueError:  # The route is not set up, which the request itself will report.
        return None

    async def get(path: str) -> Any:
        try:
            return await adapter.probe(request, path)
        except SeamlineError as error:
            if error.code == "TRANSPORT":
                raise
            return {}

    servers = llm.shared(_Servers)
    too_old = servers.probes.get(key) if refresh else None  # It may have begun before the model was loaded.
    while probe := servers.probes.get(key):  # Sessions that start together share one answer.
        await asyncio.wait([probe])
        if not (probe.cancelled() or probe is too_old):
            return probe.result()
    if time.monotonic() < servers.silent_until.get(key, 0):
        return None
    probe = servers.probes[key] = asyncio.get_running_loop().create_future()
    try:
        probe.set_result(await _probe(get, request.model))
        if not probe.result():
            servers.silent_until[key] = time.monotonic() + SILENT_SECONDS
    except SeamlineError:  # The server is down, and may be up by the next turn.
        probe.set_result(None)
    finally:
        servers.probes.pop(key).cancel()  # If this session was cancelled, a waiting session asks in its place.
    return probe.result()


async def _probe(get: Get, id: str) -> ServedModel | None:
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            return await _read_model(get, id)
    except (TimeoutError, AttributeError, LookupError, TypeError, ValueError):
        logger.debug("the server did not describe its model", exc_info=True)
        return None


def _is_self_hosted(route: str, base_url: str) -> bool:
    url = urlsplit(base_url)
    if url.scheme == "http" or (route in _LOCAL_ROUTES and url.hostname != "ollama.com"):
        return True
    try:
        return not ipaddress.ip_address(url.hostname or "").is_global
    except ValueError:
        return bool(re.fullmatch(_LOCAL_NAME, url.hostname or ""))


async def _read_model(get: Get, id: str) -> ServedModel | None:
    """Read the listing that all these servers have, and then a server's own API, which lies beside `/v1`."""
    if not (listed := (await get("/models")).get("data")):
        return None
    entry = _find(listed, "id", id) or {}
    if listed[0].get("owned_by") == "llamacpp":
        meta = (entry or (listed[0] if len(listed) == 1 else {})).get("meta") or {}  # One model answers to any id.
        if meta and "n_ctx" not in meta:
            meta |= (await get("/../props")).get("default_generation_settings") or {}
        return ServedModel(_count(meta.get("n_ctx")), _count(meta.get("n_params")), is_loaded=bool(meta))
    if window := _count(entry.get("max_model_len")):  # vLLM.
        return ServedModel(window)
    return await _read_ollama(get, id) or await _read_lm_studio(get, id)


async def _read_ollama(get: Get, id: str) -> ServedModel | None:
    if not (stored := _find((await get("/../api/tags")).get("models"), "name", id)):
        return None
    parameters = _parse_parameters((stored.get("details") or {}).get("parameter_size"))
    if stored.get("remote_host"):  # Ollama passes this model's requests on to its cloud.
        return ServedModel(None, parameters)
    running = (await get("/../api/ps")).get("models")
    # A copy of a model runs under the name that was loaded first.
    loaded = _find(running, "name", id) or _find(running, "digest", stored.get("digest") or id) or {}
    window = _count(loaded.get("context_length"))
    return ServedModel(window or OLLAMA_DEFAULT_WINDOW, parameters, is_loaded=bool(window))


async def _read_lm_studio(get: Get, id: str) -> ServedModel | None:
    for model in (await get("/../api/v1/models")).get("models") or ():
        instances = model.get("loaded_instances") or []
        if (instance := _find(instances, "id", id)) or model.get("key") == id:
            window = _count((instance or instances[0])["config"].get("context_length")) if instances else None
            return ServedModel(window, _parse_parameters(model.get("params_string")), is_loaded=bool(window))
    if older := _find((await get("/../api/v0/models")).get("data"), "id", id):  # Before LM Studio 0.4.
        window = _count(older.get("loaded_context_length"))
        return ServedModel(window, is_loaded=bool(window))
    return None


def _find(entries: Any, field: str, id: str) -> Any:
    names = id.lower(), f"{id.lower()}:latest"  # Ollama ignores case, and adds this tag.
    return next((entry for entry in entries or () if str(entry.get(field)).lower() in names), None)


def _count(value: object) -> int | None:
    return value if type(value) is int and 0 < value < 1 << 53 else None


def _parse_parameters(text: object) -> int | None:
    """Parse a size such as "3.1B", "270M" or "8x7B"."""
    if not (size := re.match(r"(?:(\d{1,4})x)?(\d{1,4}(?:\.\d+)?)([KMBT])", str(text))):
        return None
    return round(int(size[1] or 1) * float(size[2]) * _MAGNITUDES[size[3]])
