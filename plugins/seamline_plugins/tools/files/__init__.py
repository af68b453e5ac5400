"""The file tools: read, write, edit, grep and glob. They touch files only through `fs`."""

from seamline import Context, hookimpl
from seamline_plugins.tools.files.read import ReadTool
from seamline_plugins.tools.files.search import SearchTools
from seamline_plugins.tools.files.tracker import ReadTracker
from seamline_plugins.tools.files.write import WriteTools

inject = ["tools", "fs"]


@hookimpl
def apply(ctx: Context) -> None:
    tracker = ReadTracker(ctx.id, ctx.tools)
    write_tools, search_tools = WriteTools(ctx.fs, tracker), SearchTools(ctx.fs)
    ctx.tools.tool(ReadTool(ctx.fs, tracker).read, read_only=True)
    ctx.tools.tool(write_tools.write)
    ctx.tools.tool(write_tools.edit)
    ctx.tools.tool(search_tools.grep, read_only=True)
    ctx.tools.tool(search_tools.glob, read_only=True)
