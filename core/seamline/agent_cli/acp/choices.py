"""What an ACP session lets its client choose."""

from dataclasses import dataclass

from seamline._util import Json
from seamline.agent_cli.acp.calls import mapping, mappings


@dataclass(frozen=True)
class Choice:
    id: str | None  # Of a config option. None is the model of an agent from before there were those.
    current: str | None
    names: dict[str, str]  # By value.

    def value_of(self, *words: str) -> str | None:
        """The first of `words` that is a value, or else the name of one."""
        by_name = {name.lower(): value for value, name in self.names.items()}
        found = [word for word in words if word in self.names] + [by_name.get(word.lower()) for word in words]
        return next(filter(None, found), None)


class Choices:
    def __init__(self) -> None:
        self._options: list[Json] = []
        self._models: Json = {}

    def note(self, message: Json) -> None:
        """Any result or update. One that has options has them all."""
        self._options = mappings(message.get("configOptions")) or self._options
        self._models = mapping(message.get("models")) or self._models

    @property
    def model(self) -> Choice | None:
        choice = self._option("model", "model")
        if choice or not self._models:
            return choice
        names = _names(mappings(self._models.get("availableModels")), "modelId")
        return Choice(None, _word(self._models.get("currentModelId")), names)

    @property
    def thinking(self) -> Choice | None:
        return self._option("thought_level", "thinking", "thinking_level", "reasoning_effort", "effort", "effortLevel")

    def _option(self, category: str, *ids: str) -> Choice | None:
        """An option need not have a category, and the choice of a vendor may share that of the model."""
        named = [each for each in self._options if each.get("id") in ids]
        for option in named + [each for each in self._options if each.get("category") == category]:
            groups = mappings(option.get("options"))
            values = [each for group in groups for each in mappings(group.get("options", group))]
            return Choice(str(option.get("id")), _word(option.get("currentValue")), _names(values, "value"))
        return None


def _names(values: list[Json], key: str) -> dict[str, str]:
    return {each[key]: str(each.get("name")) for each in values if _word(each.get(key))}


def _word(value: object) -> str | None:
    return value if value and isinstance(value, str) else None
