from pydantic import Field

from seamline.agent import AgentConfig


class Config(AgentConfig):
    silence: float = Field(4, ge=1, description="Seconds without a heartbeat, after which a turn moves.")
    commands: list[str] = Field(["compact", "undo"], description="Slash commands that run on the session's worker.")
    caller_only: list[str] = Field(
        ["checkpoints", "diffs", "otel", "steering", "user"],
        description="Ids of rows with middleware that workers may lack.",
    )
