"""The base of every suite: it starts a tree with the plugin under test, and has the rules for all plugins."""

import asyncio
import inspect
import json
import os
import re
import reprlib
import sys
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar, cast

import pytest

from seamline._harness.composing import compose
from seamline._harness.flags import Flags
from seamline._kernel.profile.config_types import ExpectedType
from seamline._kernel.profile.rows import Row, is_file
from seamline._kernel.profile.sources import is_path
from seamline._kernel.tree import Tree
from seamline._util.errors import CompositionError, explain
from seamline.sessions import Session, Sessions
from seamline.subprocess import Launch, Output

# A pid means nothing in another world, so a child shows that it is alive by growing a file, for about 4 s.
HEARTBEAT = "i=0; while [ $i -lt 200 ]; do echo . >> beats; i=$((i + 1)); sleep 0.02; done"
STARTED = "until [ -s beats ]; do sleep 0.01; done; echo started"

Service = TypeVar("Service")
Failure = TypeVar("Failure", bound=Exception)
_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 300
_SHORT.maxlist = _SHORT.maxtuple = 30
_EFFECT_EVENTS = ("socket.connect", "socket.bind", "socket.getaddrinfo", "subprocess.Popen", "os.system")
_recorded: ContextVar[list[str] | None] = ContextVar("side effects", default=None)
_SECRET_NAME = re.compile(
    r"(^|_)((api|secret|access|private)_?key|(api|access|auth|refresh)_token|password|secret)$|^token$"
)


class Rule(NamedTuple):
    statement: str
    remedy: str


class RuleBroken(Exception):
    """The message says what the check found."""


def rule(remedy: str) -> Callable[[Callable[[Any], Coroutine[Any, Any, None]]], Callable[..., None]]:
    """Turn an async check into a synchronous test, so that a suite needs no pytest plugin for async."""

    def decorate(check: Callable[[Any], Coroutine[Any, Any, None]]) -> Callable[..., None]:
        info = Rule(inspect.cleandoc(check.__doc__ or ""), remedy)

        def test(self: Any, workspace: Path, monkeypatch: pytest.MonkeyPatch) -> None:
            __tracebackhide__ = True
            try:
                _run_isolated(self._run(check, workspace, monkeypatch), self.timeout + self.patience, self.patience)
                return
            except CompositionError as error:
                advice = "Check its plugin, patch, and config or config_for."
                report = f"The suite cannot compose its profile. {advice}\n{error}"
            except Exception as error:
                found = str(error) if isinstance(error, RuleBroken) else explain(error) + _locate(error)
                report = f"Rule broken: {info.statement}\nFound:       {found}\nTo mend it:  {remedy}"
            pytest.fail(report, pytrace=False)

        test.__name__, test.__doc__ = check.__name__, check.__doc__
        vars(test)["rule"] = info
        return test

    return decorate


def _run_isolated(work: Coroutine[Any, Any, None], limit: float, patience: float) -> None:
    """Run `work` in a new loop. `asyncio.run` would wait forever for a task that ignores its cancellation."""
    loop = asyncio.new_event_loop()
    try:
        main = loop.create_task(work)
        loop.run_until_complete(asyncio.wait([main], timeout=limit))
        require(main.done(), f"it was still not done after {limit:g} s, and ignored its cancellation.")
        main.result()
    finally:
        if left := [task for task in asyncio.all_tasks(loop) if task.cancel()]:
            loop.run_until_complete(asyncio.wait(left, timeout=patience))
        if not asyncio.all_tasks(loop):
            loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()


def expect(found: object, wanted: object, what: str) -> None:
    if found != wanted:
        raise RuleBroken(f"{what} was {_SHORT.repr(found)}, and should be {_SHORT.repr(wanted)}.")


def require(condition: object, message: str) -> None:
    if not condition:
        raise RuleBroken(message)


async def error_of(work: Awaitable[object], kind: type[Failure], what: str) -> Failure:
    try:
        result = await work
    except kind as error:
        return error
    raise RuleBroken(f"{what} returned {_SHORT.repr(result)}, and should raise {kind.__name__}.")


def _locate(error: BaseException) -> str:
    """Return the last line of the traceback outside Seamline and libraries, because the traceback is not shown."""
    libraries = (str(Path(__file__).parents[2]), str(Path(asyncio.__file__).parents[1]))
    frames = [each for each in traceback.extract_tb(error.__traceback__) if not each.filename.startswith(libraries)]
    own = [each for each in frames if "site-packages" not in each.filename] or frames
    return f" ({own[-1].filename}:{own[-1].lineno})" if own else ""


class Suite(Generic[Service]):
    """The base of the suites. Each rule gets a fresh tree, session and workspace. A subclass sets `plugin`."""

    key: ClassVar[str]

    plugin = ""  # An entry point, or a file beside the test.
    config: Mapping[str, Any] = {}
    patch: str | Sequence[str] = ()  # Overlays to apply to `base` first.
    timeout: float = 30  # Seconds for one rule.
    patience: float = 5  # Seconds for what should happen at once.

    tree: Tree
    session: Session

    @rule("Only register things in apply. Connect, start processes and write files in ctx.lifespan, or on first use.")
    async def test_composing_has_no_side_effects(self) -> None:
        """Composing opens no connection, starts no process and writes no file, because --dump-config composes too."""
        require(not self._effects, f"apply did this: {', '.join(self._effects[:3])}.")

    @rule("Give the field the type pydantic.SecretStr, and read it with get_secret_value().")
    async def test_secrets_are_marked(self) -> None:
        """A setting that holds a key, a token or a password is marked as secret, so that dumps mask its value."""
        unmarked = list(_find_unmarked_secrets(ExpectedType(self.tree.plugins[self._row].config), ()))
        require(not unmarked, f"{', '.join(unmarked)} is plain text.")

    @property
    def _seam(self) -> Service:
        """The seam under test."""
        return cast(Service, self._service(self.key))

    def _service(self, key: str) -> Any:
        return self.tree.service(key, may_be_empty=True)

    async def _run(self, check: Callable[[Any], Awaitable[None]], workspace: Path, patcher: pytest.MonkeyPatch) -> None:
        self._workspace, self._patcher = workspace, patcher
        try:
            async with asyncio.timeout(self.timeout) as limit, self._set_up():
                self.tree = self._compose()
                async with self.tree.started(), self._new_session() as self.session:
                    await check(self)
        except TimeoutError:
            if limit.expired():
                raise RuleBroken(f"it was still not done after {self.timeout:g} s.") from None
            raise

    @asynccontextmanager
    async def _set_up(self) -> AsyncIterator[None]:
        yield

    def _new_session(self) -> AbstractAsyncContextManager[Session]:
        sessions: Sessions = self._service("sessions")
        return sessions.open(cwd=str(self._workspace), stored=False)

    async def _sh(self, script: str, launch: Launch | None = None) -> str:
        """Run a script in the world under test, and return its output. The script must succeed."""
        process = await self._service("subprocess").spawn(self.session, ["sh", "-c", script], launch)
        out, errors = await asyncio.gather(read_all(process.stdout), read_all(process.stderr))
        require(await process.wait() == 0, f"`{script}` failed: {errors.decode(errors='replace')}")
        return out.decode(errors="replace").strip()

    async def _is_child_alive(self) -> bool:
        """Return whether a child that runs `HEARTBEAT` is still running."""
        before, after = (await self._sh("wc -c < beats; sleep 0.2; wc -c < beats")).split()
        return before != after

    async def _promptly(self, work: Awaitable[Any], what: str) -> Any:
        """Await `work` for at most `patience`. Late work is abandoned, because it may ignore a cancellation."""
        task = asyncio.ensure_future(work)
        task.add_done_callback(lambda _: task.cancelled() or task.exception())  # Silences a late failure.
        require((await asyncio.wait([task], timeout=self.patience))[0], f"{what} took over {self.patience:g} s.")
        return task.result()

    def _compose(self) -> Tree:
        if not (self.plugin and isinstance(self.plugin, str)):
            raise CompositionError([f'{type(self).__name__} needs the name of its plugin, as in: plugin = "acme"'])
        id, self._patches = self._layers()
        with _record_side_effects() as self._effects:
            tree = compose(Flags("base", self._patches), cwd=str(self._workspace))
        tree.raise_problems()
        self._row: Row = tree.profile.rows[id]
        if tree.registry(self.key, tree.profile.root).roles.get(self._row) != "provider":
            raise CompositionError([f'"{id}" registers nothing on {self.key}.'])
        return tree

    def _layers(self) -> tuple[str, list[str]]:
        """Return the plugin's row id and the layers. If `patch` gives it no row, it replaces the shipped provider."""
        folder = Path(inspect.getfile(type(self))).parent
        patches = [str(folder / each) if is_path(each) else each for each in Flags(patch=self.patch).patches()]
        rows = Flags("base", patches).read().rows
        name = os.path.abspath(folder / self.plugin) if is_file(self.plugin) else self.plugin
        default_id = self.key if self.key in rows else Path(name).stem
        id = next((row.id for row in rows.values() if row.name == name), default_id)
        profile = {"plugins": [{"id": id, "name": name, "config": self._config()}]}
        layer = self._workspace.with_name("suite.json")
        layer.write_text(json.dumps(profile, default=str, ensure_ascii=False), "utf-8")
        return id, [*patches, str(layer)]

    def _config(self) -> Mapping[str, Any]:
        return self.config


async def read_all(output: Output) -> bytes:
    content = bytearray()
    while data := await output.read(1 << 16):
        content += data
    return bytes(content)


def _find_unmarked_secrets(shape: ExpectedType, parents: tuple[object, ...]) -> Iterator[str]:
    """Yield the settings that are named like secrets but are plain strings, at any depth."""
    for name in shape.fields if shape.model not in parents else ():
        inner = shape.at(name)
        if _SECRET_NAME.search(name) and str in inner.classes:
            yield name
        for nested in (inner, inner.at(""), inner.at(0)):
            yield from _find_unmarked_secrets(nested, (*parents, shape.model))


@contextmanager
def _record_side_effects() -> Iterator[list[str]]:
    """Record connections, processes and writes, through Python's audit events. Ignore what imports do."""
    _install_audit_hook()
    token = _recorded.set(effects := list[str]())
    try:
        yield effects
    finally:
        _recorded.reset(token)


@cache
def _install_audit_hook() -> None:
    """Install the hook only once, because an audit hook cannot be removed."""
    sys.addaudithook(_on_audit_event)


def _on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if (effects := _recorded.get()) is None:
        return
    is_write = event == "os.mkdir" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
    if (is_write or event in _EFFECT_EVENTS) and not _is_importing():
        effects.append(f"writing {arguments[0]}" if is_write else event)


def _is_importing() -> bool:
    return any(frame.f_code.co_filename.startswith("<frozen importlib") for frame, _ in traceback.walk_stack(None))
