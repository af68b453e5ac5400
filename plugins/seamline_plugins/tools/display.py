"""The display tool, with which the model shows the user Markdown, a table, a diff or an image."""

from seamline import Context, Power, hookimpl
from seamline.fs import Fs
from seamline.sessions import Session
from seamline.tools import MAX_IMAGE_BYTES, ToolError, image_from
from seamline.user import Display

inject = ["tools", "user", "fs"]

MAX_CHARACTERS = 200_000
MAX_CELLS = 10_000

Cell = str | bool | int | float | None


@hookimpl
def apply(ctx: Context) -> None:
    @ctx.tools.tool(read_only=True)
    async def display(
        session: Session,
        title: str = "",
        markdown: str | None = None,
        table: list[list[Cell]] | None = None,
        diff: str | None = None,
        image: str | None = None,
    ) -> str:
        """Show the user one of: `markdown`, a `table` (rows, heading first), a unified `diff`, an `image` file."""
        if sum(map(bool, (markdown, table, diff, image))) != 1:
            raise ToolError("Give exactly one of markdown, table, diff and image.")
        if table:
            item = Display("table", title=title, rows=_rows(table))
        elif image:
            item = await _load_image(ctx.fs, session, image, title)
        else:
            item = Display("diff" if diff else "markdown", diff or markdown or "", title=title)
        if len(title + item.text) + sum(len(cell) for row in item.rows for cell in row) > MAX_CHARACTERS:
            raise ToolError(f"That is over {MAX_CHARACTERS:,} characters. Show a part, or write it to a file.")
        is_seen = await ctx.user.show(session, item)
        return "Shown to the user." if is_seen else "Nobody is there to see it. Put what matters in your reply."

    ctx.declare_powers([Power("read", through="fs")])


def _rows(table: list[list[Cell]]) -> list[list[str]]:
    width = max(map(len, table))
    if not 0 < width * len(table) <= MAX_CELLS:
        raise ToolError(f"A table has from 1 to {MAX_CELLS:,} cells. Show a part, or write it to a file.")
    return [["" if cell is None else str(cell) for cell in row] + [""] * (width - len(row)) for row in table]


async def _load_image(fs: Fs, session: Session, path: str, title: str) -> Display:
    place = await fs.authorize(session, "read", path)
    if not (info := await fs.stat(session, place.path)) or info.kind != "file":
        raise ToolError(f"There is no file {place.shown}. image takes the path of one.")
    if info.size > MAX_IMAGE_BYTES or not (image := image_from(await fs.read(session, place.path, 0, info.size))):
        raise ToolError(f"{place.shown} is no PNG, JPEG, GIF or WebP of up to {MAX_IMAGE_BYTES // 1_000_000} MB.")
    return Display("image", place.shown, title=title, image=image)
