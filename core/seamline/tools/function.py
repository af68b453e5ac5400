"""Makes a tool of a typed function."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from seamline._util.errors import SeamlineError
from seamline.sessions import Session
from seamline.tools.tool import Call, ToolError


class FunctionTool:
    def __init__(self, function: Callable[..., Any], read_only: bool) -> None:
        self.function = function
        self.read_only = read_only
        self.description = inspect.getdoc(function) or ""
        self.session_parameters: list[str] = []

        fields: dict[str, Any] = {}
        for name, parameter in inspect.signature(function, eval_str=True).parameters.items():
            annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise SeamlineError("BAD_PLUGIN", f'a tool takes named parameters only, and "{parameter}" is not one.')
            if annotation is Session or (name == "session" and annotation is Any):
                self.session_parameters.append(name)
            else:
                # Under an alias, since a model cannot have fields called "json", "copy" or "model_config".
                default = ... if parameter.default is parameter.empty else parameter.default
                fields[f"p_{name}"] = (Annotated[annotation, pydantic.Field(alias=name)], default)
        self.arguments = pydantic.create_model("Arguments", __config__=pydantic.ConfigDict(extra="forbid"), **fields)
        self.parameters = self.arguments.model_json_schema(schema_generator=_LeanSchema)
        del self.parameters["title"]

    async def run(self, call: Call) -> object:
        try:
            checked = self.arguments.model_validate(call.input)
        except pydantic.ValidationError as invalid:
            mistakes = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in invalid.errors()[:10])
            takes = ", ".join(self.parameters["properties"]) or "none"
            raise ToolError(f"Invalid arguments. {mistakes}. The parameters of {call.name} are: {takes}.") from None
        arguments = {name.removeprefix("p_"): value for name, value in vars(checked).items()}
        arguments |= dict.fromkeys(self.session_parameters, call.session)
        if inspect.iscoroutinefunction(self.function):
            return await self.function(**arguments)
        value = await asyncio.to_thread(self.function, **arguments)
        return await value if inspect.isawaitable(value) else value


class _LeanSchema(GenerateJsonSchema):
    """The schema is sent with every request, so it leaves out what tells the model nothing."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: JsonSchemaValue, parent_key: str | None = None) -> JsonSchemaValue:
        return value
