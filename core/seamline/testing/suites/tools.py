"""The rules for providers of `tools`."""

import json

from seamline.llm import ToolCall, ToolSpec
from seamline.schemas import flaw
from seamline.testing.suites.second_harness import run_then_kill
from seamline.testing.suites.suite import Suite, expect, require, rule
from seamline.tools import Tools


class ToolsSuite(Suite[Tools]):
    """Tests every tool of a plugin."""

    key = "tools"

    @rule("Give the function a docstring, and give each parameter a type annotation.")
    async def test_the_model_is_told_how_to_call_it(self) -> None:
        """A tool has a description, and its parameters are a valid JSON Schema of an object."""
        require(self._specs(), "the plugin has no tool.")
        for spec in self._specs():
            require(spec.description.strip(), f"{spec.name} has no description.")
            require(not (found := flaw(spec.parameters)), f"the schema of {spec.name} is invalid: {found}.")
            expect(spec.parameters.get("type"), "object", f"the type of the parameters of {spec.name}")

    @rule("Check call.input in run, and raise ToolError. @ctx.tools.tool does it for you.")
    async def test_missing_arguments_are_an_error(self) -> None:
        """A call that lacks required arguments gets an error that the model can act on."""
        for spec in self._specs():
            if spec.parameters.get("required"):
                result = await self._seam.call(self.session, ToolCall("call", spec.name, "{}"))
                is_helpful = result.is_error and not result.text.startswith(f"{spec.name} failed:")
                require(is_helpful, f'with no arguments, {spec.name} gave "{result.text}".')

    @rule("Keep times, random values and the order of sets out of descriptions and schemas.")
    async def test_the_tools_are_the_same_at_each_start(self) -> None:
        """Two starts produce the same list of tools, byte for byte, so that prompt caches stay valid."""
        other = {each["name"]: each for each in json.loads(await run_then_kill(self._patches, "list"))}
        for spec in self._specs():
            if spec.name in other:  # The other process does not list tools that are discovered at start.
                expect(json.dumps(other[spec.name]), json.dumps(vars(spec)), f"in another process, {spec.name}")

    def _specs(self) -> list[ToolSpec]:
        names = self.tree.registry("tools", self._row).routes_of(self._row)
        return [spec for spec in self._seam.specs() if spec.name in names]
