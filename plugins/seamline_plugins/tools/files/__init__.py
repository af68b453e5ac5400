"""The file tools: read, write, edit, grep and glob. They touch files only through `fs`."""

from seamline import Context, hookimpl
from seamline_plugins.tools.files.read import Reading
from seamline_plugins.tools.files.search import Finding
from seamline_plugins.tools.files.tracker import Seen
from seamline_plugins.tools.files.write import Changing

inject = ["tools", "fs"]


@hookimpl
def apply(ctx: Context) -> None:
    seen = Seen(ctx.id, ctx.tools)
    reading, changing, finding = Reading(ctx.fs, seen), Changing(ctx.fs, seen), Finding(ctx.fs)
    ctx.tools.tool(reading.read, read_only=True)
    ctx.tools.tool(changing.write)
    ctx.tools.tool(changing.edit)
    ctx.tools.tool(finding.grep, read_only=True)
    ctx.tools.tool(finding.glob, read_only=True)
