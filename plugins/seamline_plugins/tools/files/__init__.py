"""The file tools: read, write, edit, grep and glob. They touch files only through `fs`."""

from pydantic import Field

from seamline import Context, PluginConfig, Power, hookimpl
from seamline_plugins.tools.files.read import ReadTool
from seamline_plugins.tools.files.search import SearchTools
from seamline_plugins.tools.files.tracker import ReadTracker
from seamline_plugins.tools.files.write import WriteTools

inject = ["tools", "fs"]


class Config(PluginConfig):
    ripgrep: bool = Field(True, description="Let `grep` use ripgrep, if the world has it. The results are the same.")


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    tracker = ReadTracker(ctx.id, ctx.tools)
    write_tools, search_tools = WriteTools(ctx.fs, tracker), SearchTools(ctx.fs, config.ripgrep)
    ctx.tools.tool(ReadTool(ctx.fs, tracker).read, read_only=True)
    ctx.tools.tool(write_tools.write)
    ctx.tools.tool(write_tools.edit)
    ctx.tools.tool(search_tools.grep, read_only=True)
    ctx.tools.tool(search_tools.glob, read_only=True)
    reading, writing = ["read", "grep", "glob"], ["write", "edit"]  # An edit quotes only what `read` could show.
    ctx.declare_powers([Power("read", tools=reading, through="fs"), Power("write", tools=writing, through="fs")])
