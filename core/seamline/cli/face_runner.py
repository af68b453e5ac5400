"""Runs a profile's face. After a reload, runs the face of the new tree."""

import os
from typing import TYPE_CHECKING, Any

from seamline._context import Invocation
from seamline._harness.composing import compose
from seamline._harness.flags import Flags
from seamline._harness.project import Project, check_workspaces
from seamline._kernel.running import Running
from seamline._kernel.tree import Tree
from seamline._util.errors import CompositionError

if TYPE_CHECKING:
    from seamline.cli.commands.trust.review import Review


class FaceRunner:
    def __init__(self, flags: Flags, arguments: dict[str, Any]) -> None:
        self._flags = flags
        self._arguments = arguments  # The fields of an `Invocation` that come from the command line.
        self._is_without_project = False  # The user has chosen to go without the project's profile.
        self._next: tuple[Running, Any] | None = None

    async def run(self, tree: Tree) -> int:
        status = 0
        try:
            if tree.untrusted and tree.untrusted.can_run_without and callable(tree.ask_trust):
                await tree.ask_trust(self._invocation(tree, None))
            if not self._next:
                _check_runnable(tree := await self._ask_on_terminal(tree))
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

    async def _ask_on_terminal(self, tree: Tree) -> Tree:
        """Return the tree to run. If nobody can be asked, or the user quits, that tree still has its problem."""
        while tree.untrusted and tree.ask_trust and os.isatty(0) and os.isatty(2):
            from seamline.cli.commands.trust.terminal import ask_before_run

            review = self._review(tree.untrusted.notice)
            answer = await ask_before_run(review, tree.untrusted.can_run_without)
            if answer == "quit":
                break
            if answer == "trust":
                review.trust()
            self._is_without_project = answer == "without"
            tree = self._compose(self._is_without_project)
        return tree

    async def _run_face(self, tree: Tree, carried: Any) -> int:
        assert tree.face
        return await tree.face[1](self._invocation(tree, carried))

    def _invocation(self, tree: Tree, carried: Any) -> Invocation:
        def dump() -> dict[str, Any]:
            from seamline.cli.dump import as_data

            return as_data(tree)

        def review_project() -> "Review | None":
            has_project = self._flags.finds_project and not self._is_without_project and _project()
            untrusted = compose(self._flags).untrusted if has_project else None
            review = self._review(untrusted.notice) if untrusted else None
            # The user may have run `seamline trust` in the meantime. Such a review would never become outdated.
            return None if review and review.is_trusted() and not compose(self._flags).untrusted else review

        return Invocation(
            **self._arguments, dump=dump, reload=self._reload, review_project=review_project, carried=carried
        )

    def _review(self, notice: str) -> "Review":
        from seamline.cli.commands.trust.review import Review

        try:
            return Review(_project(), self._flags, notice)
        except CompositionError as error:
            advice = "To go without the project's profile, start Seamline with --no-project."
            raise CompositionError([*error.problems, advice]) from None

    def _compose(self, without_project: bool) -> Tree:
        if not without_project:
            return compose(self._flags)
        tree = compose(self._flags._replace(finds_project=False))
        check_workspaces(tree, _project())  # The user's answer was about this project, and not about any other.
        return tree

    async def _reload(self, carried: Any, /, *, without_project: bool = False) -> None:
        without_project |= self._is_without_project
        _check_runnable(tree := self._compose(without_project))
        running = Running(tree)
        await running.wait_for_start()
        await self._stop_next()
        self._next, self._is_without_project = (running, carried), without_project

    async def _stop_next(self) -> None:
        if self._next:
            await self._next[0].stop()


def _project() -> Project:
    return Project(os.path.realpath("."))


def _check_runnable(tree: Tree) -> None:
    tree.raise_problems()
    if not tree.face:
        advice = 'Write "extends: headless" in it, or give it with --patch and not --profile.'
        raise CompositionError([f"{tree.profile.name}: this profile has no face for the command line to run. {advice}"])
    tree.profile.log_notices()
