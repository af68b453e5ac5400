"""The `output` of `Harness.run`: a type that pydantic can make, or a JSON Schema."""

from typing import Any

import pydantic

from seamline.kernel.errors import SeamlineError, explain
from seamline.text import from_json, one_line


class Output:
    def __init__(self, wanted: Any) -> None:
        self._adapter: pydantic.TypeAdapter[Any] | None = None
        self._is_wrapped = False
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

    def parse(self, text: str) -> Any:
        try:
            value = self._adapter.validate_json(text) if self._adapter else from_json(text)
        except ValueError as error:
            raise SeamlineError(
                "BAD_OUTPUT", f"the answer is not what was asked for. {one_line(str(error), 500)}"
            ) from error
        return value.value if self._is_wrapped else value

    def _adapt(self, kind: Any) -> None:
        self._adapter = pydantic.TypeAdapter(kind)
        self.schema = self._adapter.json_schema()
        if reference := self.schema.pop("$ref", None):  # A model that holds itself.
            self.schema |= self.schema["$defs"][reference.rpartition("/")[2]]
