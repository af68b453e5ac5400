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
        """The answer, or None if nobody is there. Both are logged. A subagent's goes up to the user's own session."""
        data = {"text": question.text, "choices": list(question.choices)}
        asked = {each: each.append("user/ask", data).seq for each in (session, *session.ancestors)}
        await session.root.flush()
        answer = await self.adapter().ask(session.root, question)
        for each, seq in asked.items():
            each.append("user/answer", {"ask": seq, "answer": answer})
        return answer
