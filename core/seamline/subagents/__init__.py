"""The `subagents` seam: hand a task to another agent. Every agent produces the same events and outcome."""

from seamline.subagents.events import Outcome, Progress, Started, ToolOutput, ToolUse, progress_line
from seamline.subagents.job import Job
from seamline.subagents.options import AgentInfo, Defaults, McpServer, Option, Options
from seamline.subagents.seam import Subagent, Subagents

__all__ = [
    "AgentInfo",
    "Defaults",
    "Job",
    "McpServer",
    "Option",
    "Options",
    "Outcome",
    "Progress",
    "Started",
    "Subagent",
    "Subagents",
    "ToolOutput",
    "ToolUse",
    "progress_line",
]
