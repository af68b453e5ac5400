"""Turns a failed request into an `LlmError`. Servers use statuses loosely, so the message also decides the code."""

import math
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from seamline._util import logger
from seamline._util.errors import ACCOUNT_LIMIT, explain
from seamline._util.secrets import MASK, Secrets
from seamline.auth import Credential, Credentials
from seamline.auth.credentials import describe_sources
from seamline.llm import ErrorCode, Llm, LlmError, Request
from seamline.text import from_json, one_line, to_json

# Not compiled here, since most runs have no error.
_QUOTA = (
    r"insufficient.(quota|balance|credits|funds)|exceeded.(your )?current.quota|arrearage"
    r"|billing.(hard.limit|not.active)|budget.(has been )?exceeded|credit.balance|api usage limits"
    r"|used all available credits|余额不足|account_overdue"  # xAI, Zhipu and Qianfan.
)
_OVERFLOW = (
    r"context.(length|window|size|limit)|exceed_context|range of input length|(prompt|input) (is )?too long"
    r"|reduce the length|too large for model|exceeded model token limit|maximum (prompt|model) length"
    r"|input token count.{0,40}exceeds|too many (total text bytes|input tokens)"
    r"|prompt exceeds max length|more than max tokens allowed"  # Zhipu
    r"|(tokens|characters)_too_long|`max_new_tokens` must be <="  # Qianfan, and then Together.
)
_BAD_CALL = (
    r"tool_use_failed|output_parse_failed|failed to call a function|tool call validation failed"  # Groq
    r"|error parsing tool call|tool call parsing failed|xml syntax error on line|expected element type .{1,9}function"
    r"|failed to parse (tool call|input at pos)|model produced output that does not match"  # llama.cpp
    r"|tokens remaining (in message header|after extracting)"  # vLLM, as is the next line.
    r"|while expecting start token|for list\[functiondefinition"
    r"|invalid sequence as part of tooluse"  # Bedrock
)
_FILTER = (
    r"content.(filter|policy|management policy)|data_inspection_failed|content exists risk"
    r'|"(bio|cyber)_policy"|_policy_violation"|(prompt|input|content) was flagged|for safety reasons'
)
# The codes of a request that is at fault, for an error in a stream, which has no status.
_INVALID = (
    r'invalid_request|"(invalid_prompt|data_residency_mismatch)"'
    r'|"(code|type)":"(\w+_)?image(_\w+)?"|"invalid_argument"'
)
_BAD_IMAGE = r"image input is not supported|failed to (load|decode|process) image"  # Local servers answer 500.
_TOKEN_RATE = r"(output )?tokens per (min|hour|day)[^:]{0,20}: limit (\d{1,12}),( used \d+,)? requested ~?(\d{1,12})"
_TOOLS_WITH_THINKING = r"function tools with reasoning_effort are not supported"
_NO_MODEL = (
    r"model.not.(found|exist)|not a valid model|(invalid|unknown|no such).model\b"
    r'|\bmodels?\b.{0,160}(does not exist|not found|decommissioned)|"model: |model identifier is invalid'
    r"|deploymentnotfound|model.{0,40}end of its life"
    r"|supported api model names are|模型不存在|modelcode\W"  # DeepSeek, and then Zhipu.
)
_BAD_KEY = r"(invalid|incorrect).(api.)?key|api.key.(not valid|invalid)|authentication.error"
_RATE = r"rate.?limit|too many requests"
_DELAY = r'"retrydelay":"(\d{1,9}(?:\.\d+)?)s"'
_PUBLIC_HEADERS = r"user-agent|.*-(version|beta|title|referer)"


def error_from(status: int, body: Any, headers: Mapping[str, str] | None = None) -> LlmError:
    """Return the error for a server's refusal. `body` is parsed JSON, or text. Pass 200 for an error in a stream."""
    detail = _detail_of(body)
    fields = detail if isinstance(detail, dict) else {}
    message = " ".join((_words_of(detail) + _upstream_cause(fields))[:4000].split())
    text = to_json(detail)[:8000].decode(errors="replace").lower()
    inner_status = str(fields.get("code") or fields.get("status"))
    code = _classify(int(inner_status) if status == 200 and re.fullmatch(r"[45]\d\d", inner_status) else status, text)
    verb = f"answered {status}" if status != 200 else "reported an error"
    wait = float(found[1]) if (found := re.search(_DELAY, text)) else _retry_after(headers or {})
    error = LlmError(code, f"the server {verb}: {message or '(no message)'}", retry_after=wait)
    return error if code == "BAD_CALL" else _add_advice(error)


def _detail_of(body: Any) -> Any:
    body = body[0] if isinstance(body, list) and body else body
    return (body.get("error") or body) if isinstance(body, dict) else body


def _words_of(detail: Any) -> str:
    fields = detail if isinstance(detail, dict) else {}
    words = fields.get("message") or fields.get("Message") or fields.get("detail") or detail
    return words if isinstance(words, str) else to_json(words).decode()


def _upstream_cause(fields: Mapping[str, Any]) -> str:
    """Return what the vendor behind a gateway said. OpenRouter's own message is only a stock phrase."""
    if not (isinstance(metadata := fields.get("metadata"), dict) and (raw := metadata.get("raw"))):
        return ""
    with suppress(ValueError):
        raw = from_json(raw) if isinstance(raw, str) else raw
    return f" ({metadata.get('provider_name') or 'upstream'}: {_words_of(_detail_of(raw))})"


def _add_advice(error: LlmError) -> LlmError:
    """Explain the refusals whose own words would mislead the user, or suggest a retry that cannot work."""
    text = error.message.lower()
    if re.search(_TOOLS_WITH_THINKING, text):
        advice = "Use a route of the plugin openai-responses, such as openai. If the model can, use --thinking off."
        return error.reworded(f"{error.message}\n  {advice}")
    found = re.search(_TOKEN_RATE, text)
    if not found or int(found[5]) <= (limit := int(found[3])):
        return error
    # The request alone is over the account's rate, so waiting gains nothing.
    if not limit:
        return error.reworded(f"{error.message}\n  The account may not use this model. Choose another.", "QUOTA")
    if found[1]:
        advice = f"Set agent-loop.max_tokens to at most {limit}, or raise the account's limit."
        return error.reworded(f"{error.message}\n  {advice}", "BAD_REQUEST")
    advice = f"{ACCOUNT_LIMIT} {limit:,} tokens, which may include agent-loop.max_tokens. Waiting does not help."
    return error.reworded(f"{error.message}\n  {advice}", "CONTEXT_OVERFLOW")


def _classify(status: int, text: str) -> ErrorCode:
    if status not in (401, 402, 403, 429) and re.search(_BAD_CALL, text):  # First, since it quotes the model's words.
        return "BAD_CALL"
    if status == 429 and re.search(_DELAY, text):  # Google's message is the same for minute and day limits.
        return "QUOTA" if "perday" in text else "RATE_LIMIT"
    if status == 402 or re.search(_QUOTA, text):
        return "QUOTA"
    if status == 429:
        return "RATE_LIMIT"
    if re.search(_OVERFLOW, text) and status not in (401, 403):
        return "CONTEXT_OVERFLOW"
    if re.search(_FILTER, text):
        return "CONTENT_FILTER"
    if status in (401, 403) or re.search(_BAD_KEY, text):
        return "AUTH"
    if re.search(_NO_MODEL, text) and status < 500:
        return "MODEL_NOT_FOUND"
    if status == 200 and re.search(_RATE, text):
        return "RATE_LIMIT"
    if status == 200 and re.search(_INVALID, text):
        return "BAD_REQUEST"
    if re.search(_BAD_IMAGE, text):
        return "BAD_REQUEST"
    if status == 413:
        return "CONTEXT_OVERFLOW"
    return "SERVER" if status in (200, 408, 424) or status >= 500 else "BAD_REQUEST"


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


@contextmanager
def translate_errors(
    headers: Mapping[str, str], credential: Credential | None, overflow: Sequence[str] = ()
) -> Iterator[None]:
    """Raise `PROTOCOL` for a malformed reply, recognise the route's `overflow` phrases, and mask secrets in errors."""
    try:
        try:
            yield
        except (ValueError, TypeError, AttributeError, LookupError, OverflowError) as cause:
            logger.debug("the reply could not be read", exc_info=True)
            message = f"the reply is not in the protocol of this route ({one_line(explain(cause))})."
            raise LlmError("PROTOCOL", f"{message} --debug shows where.") from cause
    except LlmError as error:
        is_overflow = any(words.lower() in error.message.lower() for words in overflow)
        sent = [value for name, value in headers.items() if not re.fullmatch(_PUBLIC_HEADERS, name)]
        words = " ".join([credential.secret if credential else "", *sent]).split()  # A server may omit "Bearer".
        message = Secrets({word: word for word in words}).masked(error.message, MASK)
        raise error.reworded(message, "CONTEXT_OVERFLOW" if is_overflow else None) from None


def add_key_source(refusal: LlmError, credentials: Credentials, request: Request) -> LlmError:
    """Say where a refused key came from. Otherwise the user may fix a variable while a stored key is being sent."""
    sources = ["--api-key", *credentials.sources()] if request.route in request.api_keys else credentials.sources()
    origin = f'The key for "{request.route}" came from {describe_sources(sources)}.'
    return refusal.reworded(f"{refusal.message}\n  {origin}")


def missing_key_error(credentials: Credentials, llm: Llm) -> LlmError:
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
