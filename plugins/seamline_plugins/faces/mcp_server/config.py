from pathlib import Path
from typing import Literal

from pydantic import Field

from seamline.serving import ListenConfig


class Config(ListenConfig):
    transport: Literal["stdio", "http"] = Field("stdio", description="http is streamable HTTP, at /mcp.")
    workspace: Path | None = Field(None, description="Where the tools work, if not in the working directory.")
