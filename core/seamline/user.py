"""The `user` seam: putting a question to whoever is there."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from seamline.kernel.registry import Seam
from seamline.sessions import Session

__all__ = ["Question", "Respondent", "User"]


@dataclass(frozen=True)
class Question:
    """For whoever is there."""

    text: str
    choices: Sequence[str] = ()  # With none, the answer is free text.


class Respondent(Protocol):
    async def ask(self, session: Session, question: Question) -> str | None:
        """One of the choices, if there are any. None, at once, if nobody is there."""


class User(Seam[Respondent]):
    requires = ("ask",)

    async def ask(self, session: Session, question: Question) -> str | None:
        """The answer, or None if nobody is there. Both the question and the answer are logged."""
        asked = session.append("user/ask", {"text": question.text, "choices": list(question.choices)})
        await session.flush()
        answer = await self.adapter().ask(session, question)
        session.append("user/answer", {"ask": asked.seq, "answer": answer})
        return answer
