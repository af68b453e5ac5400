"""Our tools as hooks know them: under another agent's names, and with its fields."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from seamline._util import Json
from seamline.llm import ToolResult
from seamline_plugins.hooks.bridges.hook import Hook

Response = Callable[[Json, ToolResult], object]  # Makes `tool_response`, given the input that hooks are shown.


class View(NamedTuple):
    name: str
    needs: tuple[str, ...] = ()  # Parameters by which the tool is told from a stranger whose name ends the same.
    forth: Callable[[Json, str], Json] = lambda input, workspace: input  # The `path` in what it gets is absolute.
    back: Callable[[Json], Json] = lambda input: input  # Raises `ValueError` if ours has no way to say that.
    response: Response = lambda input, result: result.text
    aliases: tuple[str, ...] = ()  # Other names that a matcher may have for it.
    is_exact: bool = True  # If not, hooks may refuse the call, but do not understand it well enough to approve it.

    def fits(self, hook: Hook) -> bool:
        return any(map(hook.matcher.search, (self.name, *self.aliases)))

    def updated(self, ours: Json, shown: Json, wanted: Json) -> Json:
        """`ours` with the changes from `shown` to `wanted`. What a hook left alone stays as the model wrote it."""
        before, after = self.back(shown), self.back(wanted)
        kept = {key: value for key, value in ours.items() if key in after or key not in before}
        return kept | {key: value for key, value in after.items() if key not in before or value != before[key]}


def renaming(
    name: str, needs: tuple[str, ...], fields: Mapping[str, str], response: Response, **defaults: object
) -> View:
    """A view in which only the names differ. `fields` goes from ours to theirs."""
    return View(
        name,
        needs,
        lambda input, _: defaults | {theirs: input[ours] for ours, theirs in fields.items() if ours in input},
        lambda input: {ours: input[theirs] for ours, theirs in fields.items() if theirs in input},
        response,
    )
