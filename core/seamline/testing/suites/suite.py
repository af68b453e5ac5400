"""What every suite has: the plugin under test in a started tree, and the rules for any plugin."""

import asyncio
import inspect
import json
import os
import re
import sys
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import pytest

from seamline._harness.flags import Flags, compose
from seamline._kernel.profile.config_types import ExpectedType
from seamline._kernel.profile.rows import Row, is_file
from seamline._kernel.profile.sources import is_path
from seamline._kernel.tree import Tree
from seamline._util.errors import CompositionError
from seamline.sessions import Session, Sessions
from seamline.testing.suites.rules import Breach, require, rule

_SECRET_NAME = re.compile(
    r"(^|_)((api|secret|access|private)_?key|(api|access|auth|refresh)_token|password|secret)$|^token$"
)


class Suite:
    """Subclass one of its kinds as `Test...`, and set `plugin`. Each rule gets a fresh tree, session and workspace."""

    key: ClassVar[str]

    plugin = ""  # An entry point, or a file beside the test.
    config: Mapping[str, Any] = {}
    patch: str | Sequence[str] = ()  # Profiles to lay over `base` first.
    timeout: float = 30  # Seconds for one rule.
    patience: float = 5  # Seconds for what should happen at once.

    tree: Tree
    session: Session

    @rule("Only register in apply. Give connecting, starting and writing to ctx.lifespan, or do it on first use.")
    async def test_composing_has_no_side_effects(self) -> None:
        """Composing opens no connection, starts no process and writes no file, since --dump-config does it too."""
        require(not self._effects, f"apply did this: {', '.join(self._effects[:3])}.")

    @rule("Give the field the type pydantic.SecretStr, and read it with get_secret_value().")
    async def test_secrets_are_marked(self) -> None:
        """A setting that holds a key, a token or a password is a secret, so that dumps mask it."""
        bare = list(_bare_secrets(ExpectedType(self.tree.plugins[self._row].config), ()))
        require(not bare, f"{', '.join(bare)} is plain text.")

    def _seam(self, key: str) -> Any:
        return self.tree.service(key, may_be_empty=True)

    async def _run(self, check: Callable[[Any], Awaitable[None]], workspace: Path, patcher: pytest.MonkeyPatch) -> None:
        self._workspace, self._patcher = workspace, patcher
        try:
            async with asyncio.timeout(self.timeout) as limit, self._prepared():
                self.tree = self._composed()
                async with self.tree.started(), self._new_session() as self.session:
                    await check(self)
        except TimeoutError:
            if limit.expired():
                raise Breach(f"it was still not done after {self.timeout:g} s.") from None
            raise

    @asynccontextmanager
    async def _prepared(self) -> AsyncIterator[None]:
        yield

    @asynccontextmanager
    async def _new_session(self) -> AsyncIterator[Session]:
        sessions: Sessions = self._seam("sessions")
        async with sessions.open(cwd=str(self._workspace), stored=False) as session:
            yield session

    async def _promptly(self, work: Awaitable[Any], what: str) -> Any:
        """`work` is left behind if it is late, since it may be what ignores a cancellation."""
        task = asyncio.ensure_future(work)
        task.add_done_callback(lambda _: task.cancelled() or task.exception())  # Or asyncio reports a late failure too.
        require((await asyncio.wait([task], timeout=self.patience))[0], f"{what} took over {self.patience:g} s.")
        return task.result()

    def _composed(self) -> Tree:
        if not (self.plugin and isinstance(self.plugin, str)):
            raise CompositionError([f'{type(self).__name__} needs the name of its plugin, as in: plugin = "acme"'])
        id, self._patches = self._layers()
        with side_effects() as self._effects:
            tree = compose(Flags("base", self._patches), cwd=str(self._workspace))
        tree.raise_problems()
        self._row: Row = tree.profile.rows[id]
        if tree.registry(self.key, tree.profile.root).roles.get(self._row) != "provider":
            raise CompositionError([f'"{id}" registers nothing on {self.key}.'])
        return tree

    def _layers(self) -> tuple[str, list[str]]:
        """The plugin takes the row that it has in the patches, or else the place of the shipped provider."""
        folder = Path(inspect.getfile(type(self))).parent
        patches = [str(folder / each) if is_path(each) else each for each in Flags(patch=self.patch).patches()]
        rows = Flags("base", patches).read().rows
        name = os.path.abspath(folder / self.plugin) if is_file(self.plugin) else self.plugin
        free = self.key if self.key in rows else Path(name).stem
        id = next((row.id for row in rows.values() if row.name == name), free)
        profile = {"plugins": [{"id": id, "name": name, "config": self._config()}]}
        layer = self._workspace.with_name("suite.json")
        layer.write_text(json.dumps(profile, default=str, ensure_ascii=False), "utf-8")
        return id, [*patches, str(layer)]

    def _config(self) -> Mapping[str, Any]:
        return self.config


def _bare_secrets(shape: ExpectedType, within: tuple[object, ...]) -> Iterator[str]:
    """At any depth: in a nested model, or in a mapping or a list of them."""
    for name in shape.fields if shape.model not in within else ():
        inner = shape.at(name)
        if _SECRET_NAME.search(name) and str in inner.classes:
            yield name
        for nested in (inner, inner.at(""), inner.at(0)):
            yield from _bare_secrets(nested, (*within, shape.model))


_EVENTS = ("socket.connect", "socket.bind", "socket.getaddrinfo", "subprocess.Popen", "os.system")
_noticed: ContextVar[list[str] | None] = ContextVar("noticed", default=None)


@contextmanager
def side_effects() -> Iterator[list[str]]:
    """Those of imports do not count, since libraries have their own."""
    _listen()
    token = _noticed.set(noticed := list[str]())
    try:
        yield noticed
    finally:
        _noticed.reset(token)


@cache
def _listen() -> None:
    """Once, since a hook cannot be removed."""
    sys.addaudithook(_note)


def _note(event: str, arguments: tuple[Any, ...]) -> None:
    if (noticed := _noticed.get()) is None:
        return
    is_write = event == "os.mkdir" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
    if (is_write or event in _EVENTS) and not _is_importing():
        noticed.append(f"writing {arguments[0]}" if is_write else event)


def _is_importing() -> bool:
    return any(frame.f_code.co_filename.startswith("<frozen importlib") for frame, _ in traceback.walk_stack(None))
