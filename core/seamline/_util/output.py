"""The `output` of `Harness.run`: a type that pydantic can make, or a JSON Schema."""

from typing import Any

import pydantic

from seamline._util.errors import SeamlineError, explain
from seamline.text import from_json, one_line


class Output:
    def __init__(self, wanted: Any) -> None:
        self._adapter: pydantic.TypeAdapter[Any] | None = None
        self._is_wrapped = False
        self._values: dict[str, Any] = {}
        self.schema: dict[str, Any] = wanted
        if isinstance(wanted, dict):
            return
        try:
            self._adapt(wanted)
            if self.schema.get("type") != "object":  # Vendors take only an object, so a list goes inside one.
                self._adapt(pydantic.create_model("Answer", value=(wanted, ...)))
                self._is_wrapped = True
        except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation, TypeError, SyntaxError) as error:
            cause = one_line(explain(error))
            raise SeamlineError("USAGE", f"output is a type that pydantic knows, or a JSON Schema. {cause}") from error

    async def validate(self, text: str) -> str | None:
        """What is wrong with an answer, in words for the model."""
        try:
            self._parsed(text)
        except ValueError as error:
            return _described(error)
        return None

    def parse(self, text: str) -> Any:
        try:
            value = self._parsed(text)
        except ValueError as error:
            raise SeamlineError("BAD_OUTPUT", f"the answer was refused: {_described(error)}") from error
        return value.value if self._is_wrapped else value

    def _parsed(self, text: str) -> Any:
        if text not in self._values:  # A validator may have side effects, so it sees an answer that passes only once.
            self._values[text] = self._adapter.validate_json(text) if self._adapter else from_json(text)
        return self._values[text]

    def _adapt(self, kind: Any) -> None:
        self._adapter = pydantic.TypeAdapter(kind)
        self.schema = self._adapter.json_schema()
        if reference := self.schema.pop("$ref", None):  # A model that holds itself.
            self.schema |= self.schema["$defs"][reference.rpartition("/")[2]]


def _described(error: ValueError) -> str:
    if not isinstance(error, pydantic.ValidationError):
        return one_line(str(error), 500)
    faults = (f"at {'.'.join(map(str, ['$', *each['loc']]))}, {each['msg']}" for each in error.errors()[:10])
    return one_line("; ".join(faults), 500)
