"""The `tools` seam: what the model can call. A tool's name is its route."""

from seamline.tools.images import MAX_IMAGE_BYTES, image_from
from seamline.tools.seam import Tools
from seamline.tools.tool import Call, Tool, ToolError

__all__ = ["MAX_IMAGE_BYTES", "Call", "Tool", "ToolError", "Tools", "image_from"]
