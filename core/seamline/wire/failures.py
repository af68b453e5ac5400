"""What the user is told when a request fails."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from seamline._util import logger
from seamline._util.errors import explain
from seamline._util.secrets import MASK, Secrets
from seamline.auth import Credential, Credentials
from seamline.auth.credentials import in_order
from seamline.llm import Llm, LlmError, Request
from seamline.text import one_line
from seamline.wire.endpoint import Endpoint
from seamline.wire.target import Target

_NO_SECRET = r"user-agent|.*-(version|beta|title|referer)"


@contextmanager
def explained(target: Target, endpoint: Endpoint, credential: Credential | None) -> Iterator[None]:
    """A reply of the wrong shape is `PROTOCOL`, the route's own words for an overflow count, and no secret shows."""
    try:
        try:
            yield
        except (ValueError, TypeError, AttributeError, LookupError, OverflowError) as cause:
            logger.debug("the reply could not be read", exc_info=True)
            what = one_line(explain(cause))
            raise LlmError(
                "PROTOCOL", f"the reply is not in the protocol of this route ({what}). --debug shows where."
            ) from cause
    except LlmError as error:
        is_overflow = any(words.lower() in error.message.lower() for words in target.compat.overflow)
        sent = [value for name, value in endpoint.headers.items() if not re.fullmatch(_NO_SECRET, name)]
        words = " ".join([credential.secret if credential else "", *sent]).split()  # A quote may lack the "Bearer".
        message = Secrets({word: word for word in words}).masked(error.message, MASK)
        raise error.reworded(message, "CONTEXT_OVERFLOW" if is_overflow else None) from None


def with_source(refusal: LlmError, credentials: Credentials, request: Request) -> LlmError:
    """Otherwise the user mends a variable while a stored key is the one that is sent."""
    sources = ["--api-key", *credentials.sources()] if request.route in request.api_keys else credentials.sources()
    return refusal.reworded(f'{refusal.message}\n  The key for "{request.route}" came from {in_order(sources)}.')


def no_credential(credentials: Credentials, llm: Llm) -> LlmError:
    with_key = [route for route in llm.routes if (other := llm.describe(route).credentials) and other.sources()]
    others = f"{with_key[0]}/MODEL  (keys found for: {', '.join(with_key)})" if with_key else ""
    return LlmError(
        "AUTH",
        f'the route "{credentials.route}" has no key. Any of these will get you going:\n'
        f"  give it one                 {credentials.advice}\n"
        f"  use a route that has a key  --model {others or 'ROUTE/MODEL  (none has one yet)'}\n"
        "  use a server of your own    --base-url http://localhost:8080/v1 --model MODEL\n"
        "  run a small model, no key   --patch embedded",
    )
