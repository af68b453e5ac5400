"""The `user` seam: asks the user questions, and shows things to the user."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, Protocol

from seamline._kernel.registry import Seam
from seamline._util import event_types
from seamline.llm import Image
from seamline.sessions import Session

__all__ = ["Display", "Question", "Respondent", "User"]


@dataclass(frozen=True)
class Question:
    """A question for the user."""

    text: str
    choices: Sequence[str] = ()  # Without choices, the answer is free text.
    _: KW_ONLY
    is_open: bool = False  # Free text is accepted besides the choices.
    is_approval: bool = False  # From the approval policy, not the model. The choices are "yes", "session" and "no".
    id: int = 0  # Filled in by the seam: the seq of its user/ask event.

    @property
    def takes_text(self) -> bool:
        return self.is_open or not self.choices

    @property
    def expects_text(self) -> bool:
        """Whether an answer must be typed, because every choice is an action in parentheses, such as "(skip)"."""
        return self.takes_text and all(each.startswith("(") and each.endswith(")") for each in self.choices)


@dataclass(frozen=True)
class Display:
    """Content to show the user. It may come from a model, so a face must not obey escape codes or HTML in it."""

    kind: Literal["markdown", "table", "diff", "image"]
    text: str = ""  # The Markdown, the diff, or the path of the image.
    _: KW_ONLY
    title: str = ""
    rows: Sequence[Sequence[str]] = ()  # The rows of a table. The first row is the heading.
    image: Image | None = None

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"rows": list(map(list, self.rows)), "image": self.image and self.image.as_json()}

    @staticmethod
    def from_json(data: dict[str, Any]) -> "Display":
        image = data["image"] and Image(data["image"]["media_type"], data["image"]["data"])
        return Display(data["kind"], data["text"], title=data["title"], rows=data["rows"], image=image)


class Respondent(Protocol):
    """Gets the user's answers. It may also define `show`, which `User.show` calls."""

    async def ask(self, session: Session, question: Question) -> str | None:
        """Return one of the choices, or text if the question takes text. Return None at once if nobody is there."""


class User(Seam[Respondent]):
    """Passes questions and displays to the user through the running face, and logs them."""

    requires = ("ask",)

    async def ask(self, session: Session, question: Question) -> str | None:
        """Return the answer, or None if nobody is there. The question and the answer are logged.

        A subagent's question is asked in the user's own session.
        """
        flags = {flag: True for flag in ("is_open", "is_approval") if getattr(question, flag)}
        data = {"text": question.text, "choices": list(question.choices), **flags}
        asked = {each: each.append(event_types.USER_ASK, data) for each in (session, *session.ancestors)}
        logged = asked[session.root]
        await session.root.flush()
        with session.waiting():
            answer = await self.adapter().ask(session.root, replace(question, text=logged.data["text"], id=logged.seq))
        for each, event in asked.items():
            each.append(event_types.USER_ANSWER, {"ask": event.seq, "answer": answer})
        return answer

    async def show(self, session: Session, display: Display) -> bool:
        """Log `display` in the user's own session, and show it. Return whether anyone is there to see it."""
        logged = session.root.append(event_types.USER_DISPLAY, data := display.as_json()).data
        display = display if logged is data else Display.from_json(logged)
        show = getattr(self.adapter(), "show", None)
        return bool(show and await show(session.root, display))
