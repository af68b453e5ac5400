"""Finds a route's key, afresh for each request: --api-key, then auth.json, then its variable, then its config."""

import asyncio
import os
import signal
import stat
from collections.abc import Mapping
from contextlib import suppress

from seamline import seamline_home
from seamline.llm import LlmError, Request
from seamline.text import from_json, one_line
from seamline_plugins.llm.openai_chat.config import Route

COMMAND_SECONDS = 60


async def find_key(request: Request, routes: Mapping[str, Route]) -> str | None:
    name, route = request.route, routes[request.route]
    key = request.api_keys.get(name)
    if not key and name != "adhoc":  # Its URL is anyone's, so it gets no key that was not typed beside it.
        stored = _stored_keys().get(name, "")
        key = await _output_of(stored[1:], name) if stored.startswith("!") else stored or _configured_key(route)
    if not key and route.api_key_env and not route.compat.key_optional:
        raise LlmError("AUTH", _ways_forward(name, routes))
    key = (key or "").strip()
    if not (key.isascii() and key.isprintable()):
        raise LlmError(
            "AUTH", f'the key for "{name}" holds a line break or a character that no key has. Copy it again.'
        )
    return key or None


def _configured_key(route: Route) -> str:
    return os.environ.get(route.api_key_env or "") or (route.api_key.get_secret_value() if route.api_key else "")


def _stored_keys() -> dict[str, str]:
    path = seamline_home() / "auth.json"
    try:
        if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
            raise LlmError("AUTH", f"other users can get at {path}, so it is not used. Run: chmod 600 {path}")
        entries = from_json(path.read_bytes())
        return {name: "" + entry["api_key"] for name, entry in entries.items()}
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise LlmError("AUTH", f"cannot read {path}: {error.strerror}.") from None
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        where = f" (line {error.lineno})" if hasattr(error, "lineno") else ""
        raise LlmError("AUTH", f'{path}{where} must be JSON of the form {{"ROUTE": {{"api_key": "..."}}}}.') from None


async def _output_of(command: str, route: str) -> str:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_shell(
        command, stdin=asyncio.subprocess.DEVNULL, stdout=pipe, stderr=pipe, start_new_session=True
    )
    try:
        out, errors = await asyncio.wait_for(process.communicate(), COMMAND_SECONDS)
    except TimeoutError:
        out, errors = b"", f"It took more than {COMMAND_SECONDS} s.".encode()
    finally:
        if process.returncode is None:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
    if process.returncode or not out.strip():
        said = one_line(errors.decode(errors="replace"))
        raise LlmError("AUTH", f'the command for "{route}" in auth.json gave no key. {said}'.strip())
    return out.decode(errors="replace")


def _ways_forward(name: str, routes: Mapping[str, Route]) -> str:
    stored = _stored_keys()
    with_key = [
        each for each, route in routes.items() if each != "adhoc" and (stored.get(each) or _configured_key(route))
    ]
    others = (
        f"{with_key[0]}/MODEL  (keys found for: {', '.join(with_key)})"
        if with_key
        else "ROUTE/MODEL  (none has one yet)"
    )
    return (
        f'the route "{name}" has no key. Any of these will get you going:\n'
        f"  give it one                 set {routes[name].api_key_env}, or pass --api-key with --model\n"
        f"  use a route that has a key  --model {others}\n"
        "  use a server of your own    --base-url http://localhost:8080/v1 --model MODEL\n"
        "  run a small model, no key   --patch embedded"
    )
