"""Asks the model, and tries again where that can help. Each retry is an event, so the user sees it."""

import asyncio
import itertools
import random
import time

from seamline.agent import Step
from seamline.llm import Chunk, Llm, LlmError, Reply

FIRST_WAIT = 0.5
LONGEST_BACKOFF = 30
LONGEST_WAIT = 120  # If a server asks for more, the user had better decide.


async def ask_with_retries(llm: Llm, step: Step, retries: int) -> Reply:
    session, turn = step.session, step.session.history.turn

    def log(chunk: Chunk) -> None:
        session.append("assistant/chunk", {"turn": turn, "step": step.number, "chunk": chunk.as_json()})

    attempts = itertools.count(1)
    while True:
        try:
            return await llm.complete(step.request, log)
        except LlmError as error:
            if not error.retryable or (attempt := next(attempts)) > retries:
                raise
            wait = _wait_after(error, attempt)
            failure = {"code": error.code, "message": error.message}
            session.append("request/retry", {"error": failure, "wait": wait, "attempt": attempt, "retries": retries})
        await asyncio.sleep(wait)


def _wait_after(error: LlmError, attempt: int) -> float:
    if error.retry_after is None:
        return round(min(LONGEST_BACKOFF, FIRST_WAIT * 2.0 ** min(attempt - 1, 10)) * random.uniform(1, 1.25), 2)
    if error.retry_after > LONGEST_WAIT:
        reset = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(time.time() + min(error.retry_after, 1e9)))
        error.message += f" The server asks to wait until {reset}. Go on then with --continue."
        raise error
    return error.retry_after
