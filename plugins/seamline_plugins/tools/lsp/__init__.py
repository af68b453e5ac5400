"""The lsp tool: definitions, references, hovers, symbols and diagnostics, from whatever provides `lsp`."""

from typing import Annotated, Literal

from pydantic import Field

from seamline import Context, hookimpl
from seamline.lsp import read_document
from seamline.sessions import Session
from seamline_plugins.tools.lsp.actions import Actions
from seamline_plugins.tools.lsp.positions import find, lines_of

inject = ["tools", "lsp", "fs"]


@hookimpl
def apply(ctx: Context) -> None:
    @ctx.tools.tool(read_only=True)
    async def lsp(
        session: Session,
        action: Literal["definition", "references", "hover", "symbols", "diagnostics"],
        path: str = ".",
        line: Annotated[int, Field(ge=0)] = 0,
        symbol: Annotated[str, Field(max_length=1000)] = "",
        occurrence: Annotated[int, Field(ge=1)] = 1,
    ) -> str:
        """Ask a language server about code.

        definition, references and hover need a file, a `line` (from 1) and the `symbol` as written on that line;
        `occurrence` picks a later one on the line. symbols lists those of a file, or searches a folder for `symbol`.
        diagnostics gives the errors and warnings of a file.
        """
        place, symbol = await ctx.fs.authorize(session, "read", path), symbol.strip()
        actions = Actions(ctx, session, place)
        if action == "symbols" and (info := await ctx.fs.stat(session, place.path)) and info.kind == "folder":
            return await actions.search(symbol)
        document = await read_document(ctx.fs, session, place)
        if action == "symbols":
            return await actions.outline(document, symbol)
        if action == "diagnostics":
            return await actions.diagnostics(document)
        ask = {"definition": actions.definition, "references": actions.references, "hover": actions.hover}[action]
        return await ask(document, find(lines_of(document.text), line, symbol, occurrence))
