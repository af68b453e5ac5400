from pathlib import Path
from typing import Annotated

from pydantic import Field

from seamline import Grants, PluginConfig


class Config(PluginConfig):
    file: Annotated[Path, Grants(())] = Field(
        description="The file that has the hooks. It is read on this machine, when the profile is."
    )
    skip: Annotated[list[str], Grants()] = Field([], description="Events, and types of hook, to go without.")
    non_blocking: Annotated[list[Annotated[int, Field(ge=1, le=125)]], Grants()] = Field(
        [], description="Exit statuses with which a guard only warns, and is not taken to be broken."
    )
