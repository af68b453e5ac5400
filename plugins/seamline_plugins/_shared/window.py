"""What the rows that keep a session inside its context window share."""

import re
from collections.abc import Iterable, Iterator

from seamline._util import Json, event_types
from seamline.llm import Llm, Message, Request
from seamline.sessions import History, Session

FORMAT = 1  # Of the event `model/window`.
SMALL_WINDOW = 65_536  # In a larger window, the tools' own limits and rough estimates are good enough.
_LIKELY_TOKEN = re.compile(r"[A-Za-z]{1,8}|\d|[^\sA-Za-z\d]{1,2}|\s{2,}|\n")


def latest_window_event(history: History) -> Json:
    """Return the data of the latest `model/window` event, or nothing if there is none that this release can read."""
    logged = history.recall(event_types.MODEL_WINDOW)
    return logged[-1] if logged and logged[-1].get("format", FORMAT) == FORMAT else {}


def known_window(llm: Llm, history: History, request: Request) -> int | None:
    """Return the window of the request's model, from the log and the catalog. A server's default is only a guess."""
    stated, logged = llm.model(request.route, request.model).context_window, latest_window_event(history)
    if logged.get("model") != f"{request.route}/{request.model}" or logged["source"] == "default":
        return stated
    tokens: int | None = logged["tokens"]
    return tokens if logged["source"] in ("cut", "account") else stated or tokens


def texts_of(messages: Iterable[Message]) -> Iterator[str]:
    for message in messages:
        yield message.text
        yield from (call.arguments for call in message.tool_calls)


def cautious_tokens(texts: Iterable[str]) -> int:
    """Estimate tokens as a small tokenizer makes them. For digits and symbols, a rough estimate is far too low."""
    return sum(len(_LIKELY_TOKEN.findall(text)) for text in texts)


def drop_last_reply(session: Session, reason: str = "cut") -> None:
    """Take the latest reply and the results of its calls out of the history, so that the model can be asked again."""
    messages, seqs = session.history.messages, session.history.seqs
    start = end = next(at for at in reversed(range(len(messages))) if messages[at].role == "assistant")
    while end + 1 < len(messages) and messages[end + 1].role == "tool":
        end += 1
    data = {"start": seqs[start], "end": seqs[end], "reason": reason, "messages": []}
    session.append(event_types.HISTORY_REPLACE, data)
