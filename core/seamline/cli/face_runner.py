"""Runs a profile's face. After a reload, runs the face of the new tree."""

from collections.abc import Callable
from typing import Any

from seamline._context import Invocation
from seamline._kernel.running import Running
from seamline._kernel.tree import Tree
from seamline._util import logger
from seamline._util.errors import CompositionError


class FaceRunner:
    def __init__(self, compose: Callable[[], Tree], arguments: dict[str, Any]) -> None:
        self._compose = compose
        self._arguments = arguments  # The fields of an `Invocation` that come from the command line.
        self._next: tuple[Running, Any] | None = None

    async def run(self, tree: Tree) -> int:
        _check_runnable(tree)
        try:
            async with tree.started():
                status = await self._run_face(tree, None)
            while self._next:
                (running, carried), self._next = self._next, None
                try:
                    with running.cancel_if_stopped():
                        status = await self._run_face(running.tree, carried)
                finally:
                    await running.stop()
            return status
        finally:
            await self._stop_next()

    async def _run_face(self, tree: Tree, carried: Any) -> int:
        def dump() -> dict[str, Any]:
            from seamline.cli.dump import as_data

            return as_data(tree)

        assert tree.face
        return await tree.face[1](Invocation(**self._arguments, dump=dump, reload=self._reload, carried=carried))

    async def _reload(self, carried: Any) -> None:
        _check_runnable(tree := self._compose())
        running = Running(tree)
        await running.wait_for_start()
        await self._stop_next()
        self._next = running, carried

    async def _stop_next(self) -> None:
        if self._next:
            await self._next[0].stop()


def _check_runnable(tree: Tree) -> None:
    tree.raise_problems()
    if not tree.face:
        advice = 'Write "extends: headless" in it, or give it with --patch and not --profile.'
        raise CompositionError([f"{tree.profile.name}: this profile has no face for the command line to run. {advice}"])
    for line in tree.profile.notices.lines():
        logger.warning("%s", line)
