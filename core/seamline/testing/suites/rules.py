"""Turns a check into a test whose failure says which rule was broken, and how to mend it."""

import asyncio
import inspect
import reprlib
import traceback
from collections.abc import Awaitable, Callable, Coroutine
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pytest

from seamline._util.errors import CompositionError, explain

Failure = TypeVar("Failure", bound=Exception)
_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 300
_SHORT.maxlist = _SHORT.maxtuple = 30


class Rule(NamedTuple):
    statement: str
    remedy: str


class Breach(Exception):
    """What was found."""


def rule(remedy: str) -> Callable[[Callable[[Any], Coroutine[Any, Any, None]]], Callable[..., None]]:
    """The test is a plain function, so that a suite works with or without a pytest plugin for async."""

    def decorate(check: Callable[[Any], Coroutine[Any, Any, None]]) -> Callable[..., None]:
        stated = Rule(inspect.cleandoc(check.__doc__ or ""), remedy)

        def test(self: Any, workspace: Path, monkeypatch: pytest.MonkeyPatch) -> None:
            __tracebackhide__ = True
            try:
                _run(self._run(check, workspace, monkeypatch), self.timeout + self.patience, self.patience)
                return
            except CompositionError as error:
                advice = "Check its plugin, patch, and config or config_for."
                report = f"The suite cannot compose its profile. {advice}\n{error}"
            except Exception as error:
                found = str(error) if isinstance(error, Breach) else explain(error) + _place(error)
                report = f"Rule broken: {stated.statement}\nFound:       {found}\nTo mend it:  {remedy}"
            pytest.fail(report, pytrace=False)

        test.__name__, test.__doc__ = check.__name__, check.__doc__
        vars(test)["rule"] = stated
        return test

    return decorate


def _run(work: Coroutine[Any, Any, None], limit: float, patience: float) -> None:
    """Not `asyncio.run`, which would wait for ever for a task that swallows its cancellation."""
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
        raise Breach(f"{what} was {_SHORT.repr(found)}, and should be {_SHORT.repr(wanted)}.")


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Breach(otherwise)


async def failure_of(work: Awaitable[object], kind: type[Failure], what: str) -> Failure:
    try:
        result = await work
    except kind as error:
        return error
    raise Breach(f"{what} gave {_SHORT.repr(result)}, and should raise {kind.__name__}.")


def _place(error: BaseException) -> str:
    """The last line that was not Seamline's or a library's, since the traceback is not shown."""
    ours = (str(Path(__file__).parents[2]), str(Path(asyncio.__file__).parents[1]))
    frames = [each for each in traceback.extract_tb(error.__traceback__) if not each.filename.startswith(ours)]
    own = [each for each in frames if "site-packages" not in each.filename] or frames
    return f" ({own[-1].filename}:{own[-1].lineno})" if own else ""
