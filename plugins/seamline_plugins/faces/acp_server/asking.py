"""A question with choices, as `session/request_permission`."""

import logging
from typing import Literal

from acp import Client, RequestError, schema
from pydantic import ValidationError

from seamline.llm import ToolCall
from seamline.text import one_line
from seamline.user import Question
from seamline_plugins.faces.acp_server.card import Card
from seamline_plugins.faces.acp_server.feed import Feed, new_id

_OPTIONS: dict[str, tuple[str, Literal["allow_once", "allow_always", "reject_once"]]] = {
    "yes": ("Allow once", "allow_once"),
    "session": ("Allow for this session", "allow_always"),
    "no": ("Reject", "reject_once"),
}


class TurnCancelled(Exception):
    """The editor's answer when the user has stopped the turn."""


async def ask(client: Client, feed: Feed, question: Question) -> str | None:
    """None if the editor gives no answer that was offered."""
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
    options = [
        schema.PermissionOption(option_id=choice, name=name, kind=kind)
        for choice in question.choices
        for name, kind in [_OPTIONS.get(choice, (choice, "allow_once"))]
    ]
    try:
        response = await client.request_permission(
            session_id=feed.session.id, tool_call=card.asking(question.text), options=options
        )
    except (RequestError, ValidationError) as error:
        logging.getLogger("seamline").warning("The editor did not answer a question. %s", one_line(str(error)))
        return None
    except ConnectionError:
        raise TurnCancelled from None
    if isinstance(response.outcome, schema.DeniedOutcome):
        raise TurnCancelled
    return response.outcome.option_id if response.outcome.option_id in question.choices else None
