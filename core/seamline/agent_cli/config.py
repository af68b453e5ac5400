from typing import Annotated

from pydantic import BeforeValidator, Field

from seamline._kernel.guards import Grants
from seamline.subagents import Defaults

Command = Annotated[list[str], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]


class CliConfig(Defaults):
    """The settings of every agent CLI."""

    description: str | None = Field(None, description="What the model is told of this agent.")
    command: Command = Field([], description="The program, if it is not the usual one, and any first arguments.")
    env: dict[str, str] = Field({}, description="Added to the environment that commands get.")
    credentials: list[str] | None = Field(None, description="The variables of yours that it gets, if not the usual.")
    bypass_permissions: Annotated[bool, Grants()] = Field(
        False, description="Whether it may do anything without asking."
    )
    idle_timeout: float | None = Field(900, gt=0, allow_inf_nan=False, description="Seconds that it may be silent.")
