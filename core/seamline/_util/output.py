"""Checks and parses a structured answer, for the `output` of `Harness.run` and the `schema` of a batch task."""

from typing import Any

import pydantic

from seamline._util.errors import SeamlineError, explain
from seamline.text import from_json, one_line


class Output:
    """The expected shape of an answer: a type that pydantic can build, or a JSON Schema."""

    def __init__(self, output: Any) -> None:
        self._adapter: pydantic.TypeAdapter[Any] | None = None
        self._is_wrapped = False
        self._values: dict[str, Any] = {}
        self.schema: dict[str, Any] = output
        if isinstance(output, dict):
            return
        try:
            self._adapt(output)
            if self.schema.get("type") != "object":  # Vendors accept only an object, so other types are wrapped.
                self._adapt(pydantic.create_model("Answer", value=(output, ...)))
                self._is_wrapped = True
        except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation, TypeError, SyntaxError) as error:
            cause = one_line(explain(error))
            raise SeamlineError("USAGE", f"output is a type that pydantic knows, or a JSON Schema. {cause}") from error

    async def validate(self, text: str) -> str | None:
        """Return what is wrong with an answer, for the model, or None if the answer is valid."""
        try:
            self._parse_once(text)
        except ValueError as error:
            return _describe(error)
        return None

    def parse(self, text: str) -> Any:
        try:
            value = self._parse_once(text)
        except ValueError as error:
            raise SeamlineError("BAD_OUTPUT", f"the answer was refused: {_describe(error)}") from error
        return value.value if self._is_wrapped else value

    def _parse_once(self, text: str) -> Any:
        if text not in self._values:  # A validator may have side effects, so it sees a valid answer only once.
            self._values[text] = self._adapter.validate_json(text) if self._adapter else from_json(text)
        return self._values[text]

    def _adapt(self, kind: Any) -> None:
        self._adapter = pydantic.TypeAdapter(kind)
        self.schema = self._adapter.json_schema()
        if reference := self.schema.pop("$ref", None):  # A recursive model.
            self.schema |= self.schema["$defs"][reference.rpartition("/")[2]]


def _describe(error: ValueError) -> str:
    if not isinstance(error, pydantic.ValidationError):
        return one_line(str(error), 500)
    errors = (f"at {'.'.join(map(str, ['$', *each['loc']]))}, {each['msg']}" for each in error.errors()[:10])
    return one_line("; ".join(errors), 500)
