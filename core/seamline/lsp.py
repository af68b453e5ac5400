"""The `lsp` seam: asks language servers about code. The servers run in the world of the provider's `subprocess`."""

from typing import Literal, NamedTuple, Protocol

from seamline._kernel.registry import Seam
from seamline._util.errors import SeamlineError
from seamline.fs import Fs, Place
from seamline.sessions import Session

__all__ = ["Diagnostic", "Document", "LanguageServers", "Location", "Lsp", "Position", "Symbol", "read_document"]

_MAX_MIB = 8


class Document(NamedTuple):
    """A source file, as `read_document` returns it."""

    path: str  # Real and absolute.
    text: str  # Without a BOM. A line ends at LF, CRLF or CR.
    version: str  # The version from `fs.stat`, taken before the file was read.


class Position(NamedTuple):
    """A place in a document."""

    line: int  # Counts from 1, as all lines in this seam do.
    column: int  # Counts from 1, in characters.


class Location(NamedTuple):
    """A line of any file, as a server reports it."""

    path: str  # Absolute, or a URI if it is not a file. No permit has been checked for it.
    line: int


class Symbol(NamedTuple):
    """A named thing in the code, such as a function."""

    name: str
    kind: str  # Such as "class" or "method".
    location: Location
    container: str = ""  # The name of the enclosing symbol.


class Diagnostic(NamedTuple):
    """A problem that a server found in a document."""

    line: int
    severity: Literal["error", "warning", "information", "hint"]
    message: str
    code: str = ""


class LanguageServers(Protocol):
    """Answers questions about the files' current content. If a server does not answer, raise `SeamlineError`."""

    def server_for(self, path: str) -> str | None:
        """Return the name of the server for this kind of file, or None. Do not start the server."""

    async def definition(self, session: Session, document: Document, position: Position) -> list[Location]: ...

    async def references(self, session: Session, document: Document, position: Position) -> list[Location]:
        """Return the uses of the symbol, including its declaration."""

    async def hover(self, session: Session, document: Document, position: Position) -> str:
        """Return Markdown or plain text about the symbol, or "" if there is none."""

    async def symbols(self, session: Session, document: Document) -> list[Symbol]: ...

    async def search(self, session: Session, document: Document, query: str) -> list[Symbol]:
        """Return the symbols whose names resemble `query`, in the project that contains `document`."""

    async def diagnostics(self, session: Session, document: Document) -> list[Diagnostic]: ...


class Lsp(Seam[LanguageServers]):
    """Passes each question to the provider. `LanguageServers` describes the methods."""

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
    """Read a file for a language server, or raise `UNSUPPORTED` if it is unsuitable. Get the read permit first."""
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
