from pydantic import Field

from seamline import PluginConfig


class Config(PluginConfig):
    concurrency: int = Field(50, ge=1, description="New turns that it runs at once.")
    drain: float = Field(25, ge=0, description="Seconds that the steps in hand get after SIGTERM.")
    optional_tools: list[str] = Field([], description="Tools that a turn gets only if its caller has them too.")
    check_files: bool = Field(True, description="Whether to make sure that all who work on a session share its files.")
