"""The `subagents` seam: handing a task to another agent, with the same events and result whichever it is."""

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
