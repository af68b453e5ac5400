"""The seam map, as `--dump-config --json` has it."""

from typing import Any

from seamline_plugins.faces.chat.drawing.blocks import pairs
from seamline_plugins.faces.chat.drawing.rows import ACCENT, QUIET, Rows, styled


def seam_map(seams: dict[str, dict[str, Any]], width: int, with_routes: bool) -> Rows:
    size, entries = max(map(len, seams)), []
    for key, seam in seams.items():
        providers = [
            f"{each['id']} ({', '.join(each['routes'])})" if with_routes else each["id"] for each in seam["providers"]
        ]
        roles = [
            (key, "from", providers or ["no provider"]),
            ("", "through", seam["middleware"]),
            ("", "to", seam["consumers"]),
        ]
        entries += [
            (styled(name.ljust(size), ACCENT) + styled(word.rjust(8), QUIET), styled(", ".join(ids)))
            for name, word, ids in roles
            if ids
        ]
    return pairs(entries, width)
