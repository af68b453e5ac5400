"""Tells the model something in mid-session. A notice is a new message, so the start of the prompt stays the same."""

import json
from bisect import bisect_left, bisect_right

from seamline._util import event_types
from seamline.llm import Message, Text
from seamline.sessions import Session

FORMAT = 1


class Notices:
    """The notices of one row in one session. A notice has a subject, and outdates earlier notices on that subject."""

    def __init__(self, session: Session, row: str) -> None:
        self._session, self._row = session, row
        self._positions: dict[str, int | None] = {}  # By text: where it was last seen, or None if it has been removed.

    @staticmethod
    def of(session: Session, row: str) -> "Notices":
        return session.memo((Notices, row), lambda: Notices(session, row))

    def latest(self) -> dict[str, str]:
        """Return the text of the latest notice on each subject, the oldest first."""
        texts: dict[str, str] = {}
        for each in self._session.history.recall(event_types.SESSION_NOTICE):
            if each.get("by") == self._row and each.get("format") == FORMAT:
                texts.pop(each["subject"], None)
                texts[each["subject"]] = each["text"]
        return texts

    def add(self, subject: str, text: str) -> None:
        """Add a notice to the history. It does not count as a message from the user."""
        session, history = self._session, self._session.history
        data = {"by": self._row, "format": FORMAT, "subject": subject, "text": text}
        event = session.append(event_types.SESSION_NOTICE, data)
        # The user's message stays the last, unless a request has already held it.
        at = history.turn_start.seq if history.turn_start and not history.has_asked_model else event.seq
        earlier = history.messages[bisect_left(history.seqs, at) : bisect_right(history.seqs, at)]
        messages = [each.as_json() for each in (*earlier, Message("user", (Text(text),)))]
        session.append(event_types.HISTORY_REPLACE, {"start": at, "end": at, "reason": "notice", "messages": messages})
        self._positions[event.data["text"]] = bisect_right(history.seqs, at) - 1

    def is_in_history(self, text: str) -> bool:
        """Whether the model still sees a notice. The history is searched only after a compaction or a resume."""
        messages, at = self._session.history.messages, self._positions.get(text, len(self._session.history.messages))
        if at is not None and not (at < len(messages) and messages[at].text == text):
            found = (at for at, each in enumerate(messages) if each.role == "user" and each.text == text)
            at = self._positions[text] = next(found, None)
        return at is not None


def as_line(path: str) -> str:
    """Return a path as one line of text. A path with characters that cannot be seen becomes a JSON string."""
    return path if path.isprintable() else json.dumps(path)
