"""Gives a server's refusal its code. Statuses are used loosely in the wild, so the words count too."""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from seamline.llm import ErrorCode, LlmError
from seamline.text import to_json

# Not compiled here, since most runs meet no error.
_QUOTA = (
    r"insufficient.(quota|balance|credits|funds)|exceeded.(your )?current.quota|credit balance|arrearage"
    r"|billing.(hard.limit|not.active)|budget.(has been )?exceeded"
)
_OVERFLOW = (
    r"context.(length|window|size)|exceed_context|range of input length|(prompt|input) (is )?too long"
    r"|reduce the length|too large for model|exceeded model token limit|maximum (prompt|model) length"
)
_FILTER = r"content.(filter|policy|management policy)|data_inspection_failed|content exists risk"
_NO_MODEL = (
    r"model.not.(found|exist)|not a valid model|(invalid|unknown|no such).model\b"
    r"|\bmodel\b.{0,120}(does not exist|not found)"
)
_BAD_KEY = r"(invalid|incorrect).(api.)?key|api.key.(not valid|invalid)|authentication.error"
_RATE = r"rate.?limit|too many requests"


def error_from(status: int, body: Any, headers: Mapping[str, str] | None = None) -> LlmError:
    """`body` is parsed JSON, or text. A status of 200 is for an error inside a stream."""
    body = body[0] if isinstance(body, list) and body else body
    detail = (body.get("error") or body) if isinstance(body, dict) else body
    words = (detail.get("message") or detail.get("detail") or detail) if isinstance(detail, dict) else detail
    message = " ".join((words if isinstance(words, str) else to_json(words).decode())[:4000].split())
    inner_status = str(detail.get("code") or detail.get("status")) if isinstance(detail, dict) else ""
    effective = int(inner_status) if status == 200 and re.fullmatch(r"[45]\d\d", inner_status) else status
    code = _code(effective, to_json(detail)[:8000].decode(errors="replace").lower())
    said = f"answered {status}" if status != 200 else "reported an error"
    return LlmError(code, f"the server {said}: {message or '(no message)'}", retry_after=_retry_after(headers or {}))


def _code(status: int, text: str) -> ErrorCode:
    if status == 402 or re.search(_QUOTA, text):
        return "QUOTA"
    if status == 429:
        return "RATE_LIMIT"
    if re.search(_OVERFLOW, text):
        return "CONTEXT_OVERFLOW"
    if re.search(_FILTER, text):
        return "CONTENT_FILTER"
    if status in (401, 403) or re.search(_BAD_KEY, text):
        return "AUTH"
    if re.search(_NO_MODEL, text) and status < 500:
        return "MODEL_NOT_FOUND"
    if status == 200 and re.search(_RATE, text):
        return "RATE_LIMIT"
    if status == 413:
        return "CONTEXT_OVERFLOW"
    return "SERVER" if status in (200, 408) or status >= 500 else "BAD_REQUEST"


def _retry_after(headers: Mapping[str, str]) -> float | None:
    from email.utils import parsedate_to_datetime

    for name, to_seconds in (
        ("retry-after-ms", lambda text: float(text) / 1000),
        ("retry-after", float),
        ("retry-after", lambda text: parsedate_to_datetime(text).timestamp() - time.time()),
    ):
        with suppress(KeyError, ValueError, OverflowError):
            if math.isfinite(seconds := to_seconds(headers[name])):
                return max(0.0, float(seconds))
    return None
