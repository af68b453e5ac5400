"""What a search or a listing left out, told in a line."""

from collections import defaultdict

MOST_NAMED = 4
_LABELS = {
    "ignored": "Ignored by git",
    "link": "Links",
    "private": "Private",
    "unreadable": "Unreadable",
    "large": "Too large",
    "not text": "Binary or UTF-16",
    "encoding": "Not UTF-8, so only their ASCII was searched",
    "slow": "The pattern takes too long (avoid nested repeats, and .* at its start)",
}


class Skipped:
    def __init__(self) -> None:
        self.names: dict[str, list[str]] = defaultdict(list)  # By the state of an `Entry`.
        self.has_denied = False  # Even the names of those are hidden.

    def forget_the_usual(self) -> None:
        """Nearly every repository has ignored and private files. They matter only to explain why nothing was found."""
        self.names["ignored"], self.names["private"], self.has_denied = [], [], False

    def notes(self, verb: str) -> list[str]:
        told = {state: f"{label}: {_some(self.names[state])}." for state, label in _LABELS.items() if self.names[state]}
        reasons = [told.pop(state) for state in ("ignored", "link") if state in told]
        if reasons:
            reasons.append("To look in one, give it as path.")
        reasons += [*told.values(), *["Files that a rule denies."] * self.has_denied]
        notes = [f"[Not {verb}. {' '.join(reasons)}]"] if reasons else []
        if binary := self.names["binary"]:
            notes.insert(0, f"[Binary files that match: {_some(binary)}. For the lines of one, give it as path.]")
        return notes


def _some(names: list[str]) -> str:
    """Those nearest to the top. Of several with one name, such as __pycache__, only the first."""
    firsts: dict[str, str] = {}
    for name in sorted(names, key=lambda name: name.rstrip("/").count("/")):
        firsts.setdefault(name.rstrip("/").rpartition("/")[2], name)
    named = list(firsts.values())[:MOST_NAMED]
    return ", ".join(named) + f" and {len(names) - len(named):,} more" * (len(names) > len(named))
