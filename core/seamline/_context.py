"""The typed `Context` that plugins receive, the table of built-in seams, and the `Invocation` that a face receives."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol, TextIO

from seamline._kernel.context import BaseContext
from seamline._kernel.registry import Seam
from seamline._kernel.tree import Finding
from seamline._util.errors import SeamlineError
from seamline._util.stdin import with_piped_input

if TYPE_CHECKING:
    from seamline.agent import Agent
    from seamline.fs import Fs
    from seamline.http import Http
    from seamline.llm import Llm
    from seamline.lsp import Lsp
    from seamline.sessions import Session, Sessions
    from seamline.shell import Shell
    from seamline.skills import Skills
    from seamline.slash import Slash
    from seamline.subagents import Subagents
    from seamline.subprocess import Subprocess
    from seamline.terminals import Terminals
    from seamline.tools import Tools
    from seamline.user import User
    from seamline.web import Web

DoctorCheck = Callable[["Session"], AsyncIterator[Finding]]


class ProjectReview(Protocol):
    """What a project's profile would do, for the user to read before trusting the profile."""

    def as_text(self, *, is_full: bool = False) -> list[str]:
        """Return lines that end with what matters most. `is_full` adds the table of powers, and folds nothing."""

    def as_json(self) -> dict[str, Any]:
        """Return the `notice`, the `changes`, the `files` to trust, the profiles that are `gone`, and the `powers`."""

    def is_outdated(self) -> bool:
        """Return whether a file has changed since this review, or the user has trusted the files elsewhere."""

    def trust(self) -> None:
        """Trust the files as they were when they were reviewed. A file that has changed since stays untrusted."""


class _Reload(Protocol):
    async def __call__(self, state: Any, /, *, without_project: bool = False) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Invocation:
    """What a face receives from the command line: the task, the flags, and functions to dump and to reload.

    `await reload(state)` composes the profile again and starts the new tree. If that fails, `reload` raises and nothing
    changes. Otherwise the face should return. The new tree's face then runs, and finds `state` in `carried`.

    `reload` also fails if the project's profile is not trusted. `review_project()` then returns a review to show, and
    otherwise None. It raises `CompositionError` if the project's profile has a mistake.
    """

    stdout: TextIO  # The real stdout. `sys.stdout` goes to stderr, so a plugin's print cannot spoil the output.
    dump: Callable[[], dict[str, Any]]  # What --dump-config --json prints.
    reload: _Reload
    review_project: Callable[[], ProjectReview | None] = lambda: None
    carried: Any = None
    task: str | None = None
    wait_for_stdin: bool = False
    json: bool = False
    resume: str | None = None
    resume_latest: bool = False
    fork: str | None = None
    schema: dict[str, Any] | None = None  # The JSON Schema that the answer must fit.

    async def read_task(self) -> str:
        """Return the task, followed by any piped input. Raise a `USAGE` error if both are missing."""
        return await with_piped_input(self.task, self.wait_for_stdin)


class Context(BaseContext):
    """The `ctx` of a plugin's `apply`. `ctx.<key>` exists only for the keys that the plugin injects or provides."""

    # The built-in seams, in the order of the seam map.
    agent: Agent
    llm: Llm
    tools: Tools
    fs: Fs
    shell: Shell
    subprocess: Subprocess
    terminals: Terminals
    lsp: Lsp
    web: Web
    subagents: Subagents
    skills: Skills
    sessions: Sessions
    user: User
    slash: Slash
    http: Http

    def face(
        self,
        run: Callable[[Invocation], Awaitable[int]],
        *,
        ask_trust: bool | Callable[[Invocation], Awaitable[None]] = False,
    ) -> None:
        """Make `run` the user interface that the command line starts. `run` returns the exit status.

        A project's profile that is not trusted stops the run. With `ask_trust=True`, the user is asked on the terminal.
        A function asks in its own way, while no row is started, and then reloads. If it does not, the terminal asks.
        """
        if self._tree.face:
            first = self._tree.face[0]
            message = (
                f'a profile has one face, and "{first.id}" ({first.origin}) is a face already. Disable one of the two.'
            )
            raise SeamlineError("DUPLICATE_ADAPTER", message)
        self._tree.face, self._tree.ask_trust = (self._row, run), ask_trust

    def doctor(self, examine: DoctorCheck) -> DoctorCheck:
        """Add a check to `seamline doctor`: an `async def examine(session)` that yields a `Finding` for each result."""
        self._tree.doctor_checks.append((self._row, examine))
        return examine


class _Seams(Mapping[str, type[Seam[Any]]]):
    """Maps `llm` to the class `seamline.llm.Llm`, and so on. A seam is imported only when a profile uses it."""

    def __getitem__(self, key: str) -> type[Seam[Any]]:
        if key not in Context.__annotations__:
            raise KeyError(key)
        seam: type[Seam[Any]] = getattr(import_module(f"seamline.{key}"), key.title())
        return seam

    def __iter__(self) -> Iterator[str]:
        return iter(Context.__annotations__)

    def __len__(self) -> int:
        return len(Context.__annotations__)


SEAMS = _Seams()
