"""A question with choices is a `session/request_permission`, and one without is a form."""

from collections.abc import Awaitable
from typing import Literal, TypeVar

from acp import Client, RequestError, schema
from pydantic import ValidationError

from seamline._util import logger
from seamline.llm import ToolCall
from seamline.text import one_line, well_formed
from seamline.user import Question
from seamline_plugins.faces.acp_server.card import Card
from seamline_plugins.faces.acp_server.feed import Feed, new_id

Response = TypeVar("Response")
_OPTIONS: dict[str, tuple[str, Literal["allow_once", "allow_always", "reject_once"]]] = {
    "yes": ("Allow once", "allow_once"),
    "session": ("Allow for this session", "allow_always"),
    "no": ("Reject", "reject_once"),
}


class TurnCancelled(Exception):
    """The editor's answer when the user has stopped the turn."""


async def ask(client: Client, feed: Feed, question: Question) -> str | None:
    """None if the editor gives no answer that was offered."""
    if not question.choices:
        return await _form(client, feed, question)
    if card := feed.running_card():
        answer = await _request(client, feed, card, question)
        feed.send(card.going_on())
        return answer
    card = Card(new_id(), ToolCall("", "question", "{}"), feed.session.cwd)  # The protocol has none without a call.
    feed.send(card.start())
    answer = None
    try:
        answer = await _request(client, feed, card, question)
    finally:
        feed.send(card.end([{"type": "text", "text": f"{question.text}\n{answer or ''}"}], is_error=answer is None))
    return answer


async def _request(client: Client, feed: Feed, card: Card, question: Question) -> str | None:
    options = [_option(choice, question) for choice in question.choices]
    asked = card.asking(question.text)
    response = await _reply(client.request_permission(session_id=feed.session.id, tool_call=asked, options=options))
    if not response:
        return None
    if isinstance(response.outcome, schema.DeniedOutcome):
        raise TurnCancelled
    return response.outcome.option_id if response.outcome.option_id in question.choices else None


def _option(choice: str, question: Question) -> schema.PermissionOption:
    name, kind = _OPTIONS[choice] if question.is_approval else (choice, "allow_once")
    return schema.PermissionOption(option_id=choice, name=name, kind=kind)


async def _form(client: Client, feed: Feed, question: Question) -> str | None:
    form = {"type": "object", "properties": {"answer": {"type": "string", "title": "Answer"}}, "required": ["answer"]}
    mode = schema.ElicitationFormSessionMode.model_validate({"sessionId": feed.session.id, "requestedSchema": form})
    response = await _reply(client.create_elicitation(message=well_formed(question.text), mode=mode))
    answer = (response.content or {}).get("answer") if isinstance(response, schema.AcceptElicitationResponse) else None
    return answer if isinstance(answer, str) else None


async def _reply(request: Awaitable[Response]) -> Response | None:
    try:
        return await request
    except (RequestError, ValidationError) as error:
        logger.warning("The editor did not answer a question. %s", one_line(str(error)))
        return None
    except ConnectionError:
        raise TurnCancelled from None
