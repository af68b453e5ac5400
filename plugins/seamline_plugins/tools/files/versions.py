"""Which version of each file the model last saw, so that it does not write over a change it knows nothing of."""

from seamline.fs import FileInfo, Fs, Place
from seamline.sessions import Session
from seamline.tools import ToolError

EVENT = "file/seen"


class Versions:
    def __init__(self, row: str) -> None:
        self.row = row  # Two rows may see the same path in different worlds.

    def note(self, session: Session, place: Place, info: FileInfo | None) -> None:
        seen = self._seen(session)
        if info and seen.get(place.path) != info.version:
            seen[place.path] = info.version
            session.append(EVENT, {"row": self.row, "path": place.path, "version": info.version})

    def has_seen(self, session: Session, place: Place) -> bool:
        return place.path in self._seen(session)

    def has_changed(self, session: Session, place: Place, info: FileInfo) -> bool:
        return self._seen(session).get(place.path, info.version) != info.version

    def _seen(self, session: Session) -> dict[str, str]:
        mine = (data for data in session.history.recall(EVENT) if data["row"] == self.row)
        return session.memo(self, lambda: {data["path"]: data["version"] for data in mine})


async def existing_file(fs: Fs, session: Session, place: Place) -> FileInfo:
    info = await fs.stat(session, place.path)
    if info is None:
        raise ToolError(f"{place.shown} does not exist. Use glob to see which files do.")
    if info.kind != "file":
        what = "a folder. Use glob to list it" if info.kind == "folder" else "a pipe, a socket or a device"
        raise ToolError(f"{place.shown} is not a regular file but {what}.")
    return info
