"""The `lsp` seam: what language servers know about the code, in whatever world their `subprocess` points at."""

from typing import Literal, NamedTuple, Protocol

from seamline._kernel.registry import Seam
from seamline._util.errors import SeamlineError
from seamline.fs import Fs, Place
from seamline.sessions import Session

__all__ = ["Diagnostic", "Document", "LanguageServers", "Location", "Lsp", "Position", "Symbol", "read_document"]

_MAX_MIB = 8


class Document(NamedTuple):
    """A source file, as `read_document` has just given it."""

    path: str  # Real and absolute.
    text: str  # With no BOM. A line ends at LF, CRLF or CR.
    version: str  # What `fs.stat` gave before the reading.


class Position(NamedTuple):
    line: int  # From 1, as are all lines here.
    column: int  # From 1, in characters.


class Location(NamedTuple):
    path: str  # Absolute; or a URI, for what is not a file. Nobody has checked that it may be read.
    line: int


class Symbol(NamedTuple):
    name: str
    kind: str  # Such as "class" or "method".
    location: Location
    container: str = ""  # The name of the symbol that it is in.


class Diagnostic(NamedTuple):
    line: int
    severity: Literal["error", "warning", "information", "hint"]
    message: str
    code: str = ""


class LanguageServers(Protocol):
    """Answers hold for the files as they are now. No answer is a `SeamlineError`, and never an empty result."""

    def server_for(self, path: str) -> str | None:
        """The name of the server that answers for such a file, if one does. It starts nothing."""

    async def definition(self, session: Session, document: Document, position: Position) -> list[Location]: ...

    async def references(self, session: Session, document: Document, position: Position) -> list[Location]:
        """The declaration is among them."""

    async def hover(self, session: Session, document: Document, position: Position) -> str:
        """Markdown or plain text. Empty if there is nothing to say."""

    async def symbols(self, session: Session, document: Document) -> list[Symbol]: ...

    async def search(self, session: Session, document: Document, query: str) -> list[Symbol]:
        """The symbols with a name like `query`, in the whole project that `document` is part of."""

    async def diagnostics(self, session: Session, document: Document) -> list[Diagnostic]: ...


class Lsp(Seam[LanguageServers]):
    requires = ("server_for", "definition", "references", "hover", "symbols", "search", "diagnostics")

    def server_for(self, path: str) -> str | None:
        return self.adapter().server_for(path)

    async def definition(self, session: Session, document: Document, position: Position) -> list[Location]:
        return await self.adapter().definition(session, document, position)

    async def references(self, session: Session, document: Document, position: Position) -> list[Location]:
        return await self.adapter().references(session, document, position)

    async def hover(self, session: Session, document: Document, position: Position) -> str:
        return await self.adapter().hover(session, document, position)

    async def symbols(self, session: Session, document: Document) -> list[Symbol]:
        return await self.adapter().symbols(session, document)

    async def search(self, session: Session, document: Document, query: str) -> list[Symbol]:
        return await self.adapter().search(session, document, query)

    async def diagnostics(self, session: Session, document: Document) -> list[Diagnostic]:
        return await self.adapter().diagnostics(session, document)


async def read_document(fs: Fs, session: Session, place: Place) -> Document:
    """Get the permit first. What no language server could take is a `SeamlineError`."""
    info = await fs.stat(session, place.path)
    if info is None:
        problem = "does not exist. Use glob to see which files do"
    elif info.kind != "file":
        problem = "is not a regular file. Give the path of one source file"
    elif info.size > _MAX_MIB << 20:
        problem = f"is over {_MAX_MIB} MiB, too large for a language server. Use grep"
    elif b"\0" in (data := await fs.read(session, place.path, 0, _MAX_MIB << 20)):
        problem = "is binary or UTF-16, and language servers take UTF-8 text"
    else:
        return Document(place.path, data.decode("utf-8-sig", "replace"), info.version)
    raise SeamlineError("UNSUPPORTED", f"{place.shown} {problem}.")
