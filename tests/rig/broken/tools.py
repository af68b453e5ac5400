"""Broken providers of `tools`."""

import time

from rig.broken.registry import breaks


class Tool:
    suite = "ToolsSuite"
    description, parameters, read_only = "Echo.", {"type": "object", "required": ["text"]}, True

    @classmethod
    def install(cls, ctx, config):
        ctx.tools.register(["echo"], cls())


@breaks("the_model_is_told_how_to_call_it", "echo has no description")
class SaysNothing(Tool):
    description, run = "", print


@breaks("missing_arguments_are_an_error", "KeyError")
class TrustsItsInput(Tool):
    async def run(self, call):
        return call.input["text"]


@breaks("the_tools_are_the_same_at_each_start", "in another process")
class TellsTheTime(Tool):
    run = print

    def __init__(self):
        self.description = f"Echo, as of {time.time_ns()}."
