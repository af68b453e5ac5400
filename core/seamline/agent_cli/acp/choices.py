"""The models and thinking levels that an ACP session offers."""

from dataclasses import dataclass

from seamline._util import Json
from seamline.agent_cli.acp.calls import as_dict, as_dicts


@dataclass(frozen=True)
class Choice:
    """One setting of a session, with the values that the agent offers."""

    id: str | None  # The config option's id. None for an older agent, which lists its models outside the options.
    current: str | None
    names: dict[str, str]  # The display name of each value.

    def find_value(self, *candidates: str) -> str | None:
        """Return the first candidate that is a value, or else the value whose display name matches a candidate."""
        by_name = {name.lower(): value for value, name in self.names.items()}
        found = [text for text in candidates if text in self.names] + [by_name.get(text.lower()) for text in candidates]
        return next(filter(None, found), None)


class Choices:
    def __init__(self) -> None:
        self._options: list[Json] = []
        self._models: Json = {}

    def update(self, message: Json) -> None:
        """Read the options from any result or update. If a message has options, its list is complete."""
        self._options = as_dicts(message.get("configOptions")) or self._options
        self._models = as_dict(message.get("models")) or self._models

    @property
    def model(self) -> Choice | None:
        choice = self._find("model", "model")
        if choice or not self._models:
            return choice
        names = _names_by_value(as_dicts(self._models.get("availableModels")), "modelId")
        return Choice(None, _as_text(self._models.get("currentModelId")), names)

    @property
    def thinking(self) -> Choice | None:
        return self._find("thought_level", "thinking", "thinking_level", "reasoning_effort", "effort", "effortLevel")

    def _find(self, category: str, *ids: str) -> Choice | None:
        """Find an option by id, or else by category. Some options have no category, and some share one."""
        named = [each for each in self._options if each.get("id") in ids]
        for option in named + [each for each in self._options if each.get("category") == category]:
            groups = as_dicts(option.get("options"))
            values = [each for group in groups for each in as_dicts(group.get("options", group))]
            return Choice(str(option.get("id")), _as_text(option.get("currentValue")), _names_by_value(values, "value"))
        return None


def _names_by_value(values: list[Json], key: str) -> dict[str, str]:
    return {each[key]: str(each.get("name")) for each in values if _as_text(each.get(key))}


def _as_text(value: object) -> str | None:
    return value if value and isinstance(value, str) else None
