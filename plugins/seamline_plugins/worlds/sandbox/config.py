"""The settings that the sandbox and the container share."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from seamline import Grants, PluginConfig
from seamline._util.hosts import NetworkSetting

MIN_MEMORY = 64 << 20
_PROXY_VARIABLE = re.compile(r"(https?|no)_proxy|(HTTPS?|NO|NODE_USE_ENV)_PROXY")
_SIZE = re.compile(r"(?i)(\d{1,12}(?:\.\d+)?) ?(?:([kmgt])(?:i?b)?|%)")


def memory_bytes(size: str) -> int:
    if not (found := _SIZE.fullmatch(size)):
        raise ValueError("this is a size such as 512m or 2g, or a share of the machine's memory such as 50%")
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return int(float(found[1]) * (1024 ** " kmgt".index(found[2].lower()) if found[2] else total / 100))


def _validate_memory(size: str) -> str:
    if memory_bytes(size) < MIN_MEMORY:
        raise ValueError(f"no command could start with so little. Give {MIN_MEMORY >> 20}m or more")
    return size


class Config(PluginConfig):
    network: Annotated[NetworkSetting, Grants()] = Field(
        False, description="The hosts that commands may reach: false for none, a list of hosts, or true for all."
    )
    proxy_resolves: Annotated[bool, Grants()] = Field(
        False, description="Whether your proxy gets a listed name, and not an address that Seamline has checked."
    )
    read_only: Annotated[bool, Grants((True, False))] = Field(
        False, description="Whether the workspace is read-only too."
    )
    read: Annotated[list[Path], Grants()] = Field(
        [], description="More paths to read, such as a toolchain in your home."
    )
    write: Annotated[list[Path], Grants(beats="read_only")] = Field([], description="More paths to write.")
    keep_env: Annotated[list[str], Grants()] = Field([], description="More of your variables that commands may see.")
    memory: Annotated[str, AfterValidator(_validate_memory)] = Field(
        "50%", description="The most memory for a session's commands, such as 2g, or a share of the machine's."
    )
    processes: int = Field(4096, ge=16, le=1 << 21, description="The most processes and threads of a session.")

    @property
    def hosts(self) -> list[str]:
        return self.network if isinstance(self.network, list) else []

    @model_validator(mode="after")
    def _check_keep_env(self) -> Self:
        self._refuse_proxy_variables("keep_env", self.keep_env)
        return self

    def _refuse_proxy_variables(self, setting: str, names: Iterable[str]) -> None:
        if self.hosts and (found := ", ".join(filter(_PROXY_VARIABLE.fullmatch, names))):
            cause = "with a list of hosts, Seamline points the variables for proxies at its own proxy"
            raise ValueError(f"{cause}. Remove {found} from {setting}, or set network to true")
