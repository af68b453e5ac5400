"""The `tools` seam: what the model can call. A tool's name is its route."""

from seamline.tools.seam import Tools
from seamline.tools.tool import Call, Tool, ToolError

__all__ = ["Call", "Tool", "ToolError", "Tools"]
