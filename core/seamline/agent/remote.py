"""The settings that travel with a turn when a worker in another process runs the turn."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from pydantic import ValidationError

from seamline._kernel.plugins import PluginConfig
from seamline._util.errors import SeamlineError
from seamline.sessions import Session

Config = TypeVar("Config", bound=PluginConfig)
Settings = Mapping[str, Mapping[str, Any]]  # By row id.
_Adopted = dict[str, Any]  # The configs that came with a turn, by row id.


class _RowSettings(NamedTuple):
    config: PluginConfig
    names: set[str]
    must_match: bool

    def dump(self) -> dict[str, Any]:
        return self.config.model_dump(mode="json", exclude_unset=not self.must_match, include=self.names)


class RemoteSettings:
    """Implements `Agent.carry`, `Agent.carried` and `Agent.adopt`."""

    def __init__(self) -> None:
        self._rows: dict[str, _RowSettings] = {}

    def add(self, id: str, config: Config, names: set[str], must_match: bool) -> Callable[[Session], Config]:
        self._rows[id] = _RowSettings(config, names, must_match)
        return lambda session: session.root.memo(self, _Adopted).get(id, config)

    def dump(self) -> Settings:
        return {id: dump for id, row in self._rows.items() if (dump := row.dump())}

    def adopt(self, session: Session, settings: Settings) -> None:
        adopted = session.memo(self, _Adopted)
        adopted.clear()
        for id, given in settings.items():
            if not (row := self._rows.get(id)):
                raise SeamlineError("USAGE", f'the turn has settings for the row "{id}", which is not here. Add it.')
            if row.must_match and (differing := [key for key, value in row.dump().items() if given.get(key) != value]):
                advice = "Give both the same value, or leave the row out of the caller's profile."
                raise SeamlineError("USAGE", f"the caller and the worker differ in {id}.{differing[0]}. {advice}")
            try:
                adopted[id] = row.config.model_validate(dict(row.config) | dict(given))
            except ValidationError as invalid:
                key = invalid.errors()[0]["loc"][0]
                message = f"this worker cannot use the caller's {id}.{key}. Run the same version of Seamline on both."
                raise SeamlineError("USAGE", message) from None
