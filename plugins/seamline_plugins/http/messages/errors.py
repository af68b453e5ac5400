"""Converts failures to the errors of the Messages API."""

import math
import re

from seamline import SeamlineError
from seamline._util import logger
from seamline.http import HttpError
from seamline.llm import LlmError

_STATUSES = {
    "AMBIGUOUS_MODEL": 400,
    "BAD_REQUEST": 400,
    "CONTENT_FILTER": 400,
    "CONTEXT_OVERFLOW": 400,
    "UNSUPPORTED": 400,
    "USAGE": 400,
    "QUOTA": 402,
    "MODEL_NOT_FOUND": 404,
    "RATE_LIMIT": 429,
    "DENIED": 403,
    "AUTH": 502,  # A 401 would blame the caller's token, but the caller's token is correct.
    "BAD_CALL": 502,
    "PROTOCOL": 502,
    "SERVER": 502,
    "TRANSPORT": 502,
}
_PREFIXES = {
    "AUTH": "your token is right, but this server has no working credential for the model: ",
    "CONTEXT_OVERFLOW": "prompt is too long: ",  # These words make Claude Code compact its history.
}


def to_http_error(error: Exception) -> HttpError:
    """Convert a failure to the error that Anthropic would send, since clients act on its status and its words."""
    if isinstance(error, HttpError):
        return error
    if not isinstance(error, SeamlineError):
        error = SeamlineError.of(error)
        logger.warning("The Messages API failed: %s", error.message)
        logger.debug("", exc_info=error.__cause__)
    is_overloaded = error.code == "SERVER" and re.search(r"(?i)overloaded|answered (503|529)", error.message)
    headers = {"x-should-retry": "true" if isinstance(error, LlmError) and error.retryable else "false"}
    if isinstance(error, LlmError) and error.retry_after is not None:
        headers["retry-after"] = str(math.ceil(error.retry_after))
    status = 529 if is_overloaded else _STATUSES.get(error.code, 500)
    return HttpError(status, error.code, _PREFIXES.get(error.code, "") + error.message, headers=headers)
