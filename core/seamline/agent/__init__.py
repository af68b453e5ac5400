"""The `agent` seam: runs one turn of a session, from the user's message to the final answer."""

from seamline.agent.config import AgentConfig
from seamline.agent.seam import Agent, Runner
from seamline.agent.turn import Result, Step, Turn, TurnFailed, Validator

__all__ = ["Agent", "AgentConfig", "Result", "Runner", "Step", "Turn", "TurnFailed", "Validator"]
