"""The `user` seam: putting a question to whoever is there, and giving them something to look at."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, Protocol

from seamline._kernel.registry import Seam
from seamline._util.events import EventType
from seamline.llm import Image
from seamline.sessions import Session

__all__ = ["Display", "Question", "Respondent", "User"]


@dataclass(frozen=True)
class Question:
    """For whoever is there."""

    text: str
    choices: Sequence[str] = ()  # With none, the answer is free text.
    _: KW_ONLY
    is_open: bool = False  # Free text will do too, though there are choices.
    is_approval: bool = False  # The choices are "yes", "session" and "no", and the policy asks, not the model.
    id: int = 0  # Filled in by the seam: the seq of its user/ask event.

    @property
    def takes_text(self) -> bool:
        return self.is_open or not self.choices


@dataclass(frozen=True)
class Display:
    """For the user to look at. It may come from a model, so a face shows it as inert text."""

    kind: Literal["markdown", "table", "diff", "image"]
    text: str = ""  # The Markdown, the diff, or the path of the image.
    _: KW_ONLY
    title: str = ""
    rows: Sequence[Sequence[str]] = ()  # Of a table. The first is its heading.
    image: Image | None = None

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"rows": list(map(list, self.rows)), "image": self.image and self.image.as_json()}

    @staticmethod
    def from_json(data: dict[str, Any]) -> "Display":
        image = data["image"] and Image(data["image"]["media_type"], data["image"]["data"])
        return Display(data["kind"], data["text"], title=data["title"], rows=data["rows"], image=image)


class Respondent(Protocol):
    """It may also have `show`, as `User` has it."""

    async def ask(self, session: Session, question: Question) -> str | None:
        """One of the choices, unless the question takes text. None, at once, if nobody is there."""


class User(Seam[Respondent]):
    requires = ("ask",)

    async def ask(self, session: Session, question: Question) -> str | None:
        """The answer, or None if nobody is there. Both are logged. A subagent's goes up to the user's own session."""
        marks = {mark: True for mark in ("is_open", "is_approval") if getattr(question, mark)}
        data = {"text": question.text, "choices": list(question.choices), **marks}
        asked = {each: each.append(EventType.USER_ASK, data) for each in (session, *session.ancestors)}
        logged = asked[session.root]
        await session.root.flush()
        with session.waiting():
            answer = await self.adapter().ask(session.root, replace(question, text=logged.data["text"], id=logged.seq))
        for each, event in asked.items():
            each.append(EventType.USER_ANSWER, {"ask": event.seq, "answer": answer})
        return answer

    async def show(self, session: Session, display: Display) -> bool:
        """Whether anyone is there to see it. Either way it is logged, in the user's own session."""
        logged = session.root.append(EventType.USER_DISPLAY, data := display.as_json()).data
        display = display if logged is data else Display.from_json(logged)
        show = getattr(self.adapter(), "show", None)
        return bool(show and await show(session.root, display))
