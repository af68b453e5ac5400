"""For runs with no user: every question is left unanswered at once."""

from seamline import Context, hookimpl
from seamline.sessions import Session
from seamline.user import Question

inject = ["user"]


class UnattendedRespondent:
    async def ask(self, session: Session, question: Question) -> None:
        return None


@hookimpl
def apply(ctx: Context) -> None:
    ctx.user.register(["unattended"], UnattendedRespondent())
