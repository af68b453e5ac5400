"""Passes questions to the chat or the web app that has the session open. Those faces read displays from the log."""

from seamline import Context, hookimpl
from seamline.dialogue import Dialogue
from seamline.sessions import Session
from seamline.user import Display, Question

inject = ["user"]


class DialogueRespondent:
    async def ask(self, session: Session, question: Question) -> str | None:
        return await dialogue.ask(question) if (dialogue := Dialogue.of(session)) else None

    async def show(self, session: Session, display: Display) -> bool:
        return Dialogue.of(session) is not None


@hookimpl
def apply(ctx: Context) -> None:
    ctx.user.register(["dialogue"], DialogueRespondent())
