"""The `tools` seam: the tools that the model can call. A tool's name is its route."""

from seamline.tools.seam import Tools
from seamline.tools.tool import MAX_IMAGE_BYTES, Call, Tool, ToolError, image_from

__all__ = ["MAX_IMAGE_BYTES", "Call", "Tool", "ToolError", "Tools", "image_from"]
