"""The ask_user tool, with which the model asks the user a question."""

from typing import Annotated

from pydantic import Field, StringConstraints

from seamline import Context, hookimpl
from seamline.sessions import Session
from seamline.user import Question

inject = ["tools", "user"]

NOBODY = "Nobody is there to answer. Go on as you think best, and say in your reply what you assumed or need to know."

ShortText = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=4000)]


@hookimpl
def apply(ctx: Context) -> None:
    @ctx.tools.tool(read_only=True)
    async def ask_user(
        session: Session, question: ShortText, choices: Annotated[list[ShortText], Field(max_length=20)] | None = None
    ) -> str:
        """Ask the user what only they can tell you, and wait. They pick one of any `choices`, or type an answer."""
        answer = await ctx.user.ask(session, Question(question, list(dict.fromkeys(choices or ())), is_open=True))
        return NOBODY if answer is None else f"The user answered: {answer}"
