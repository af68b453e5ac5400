"""Checks a vendor's reply on its way to the library.

The library skips an event that it cannot parse, and splits lines at U+2028. It reports a reply that failed as "stop".
It reads Cohere's events only as JSON lines, and misses the last one, which has the reason and the usage.
"""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import suppress

from seamline import wire
from seamline._util import Json
from seamline.llm import LlmError
from seamline.text import from_json

_LINE_BREAKS = {each.encode(): b"\\u%04x" % ord(each) for each in "\x85\u2028\u2029"}
_REASON = re.compile(rb'"(?:finish_reason|finishReason|stop_reason)"\s*:\s*"(\w+)"')
_INCOMPLETE = {  # By the vendor's word, the reason that the reader of Chat Completions knows.
    **dict.fromkeys(["error", "abort", "network_error", "timeout", "insufficient_system_resource"], "error"),
    **dict.fromkeys(["malformed_response", "missing_thought_signature", "too_many_tool_calls"], "error"),
    **dict.fromkeys(["malformed_function_call", "unexpected_tool_call"], "malformed_function_call"),
    **dict.fromkeys(["max_tokens", "error_limit"], "length"),
    "error_toxic": "content_filter",
}


class VendorReply:
    """A reply of server-sent events, of JSON lines, or of one JSON value."""

    def __init__(self, body: AsyncIterator[bytes], vendor: str) -> None:
        self.reason = ""  # Why the reply ended, in the vendor's word.
        self._usage: Json | None = None
        self._body = body
        self._needs_json_lines = vendor in ("cohere", "cohere_chat")
        self._unfinished = bytearray()
        self._is_json_lines = False
        self._has_begun = False

    async def read(self) -> str | None:
        """Return the next complete lines, with a character for each byte, or None at the end."""
        async for data in self._body:
            self._unfinished += data
            if b"\n" in data:
                *lines, self._unfinished = self._unfinished.split(b"\n")
                return "".join(self._check(bytes(line)) for line in lines)
            if len(self._unfinished) > wire.MAX_EVENT_BYTES:
                raise LlmError("PROTOCOL", f"the server sent more than {wire.MAX_EVENT_BYTES >> 20} MiB in one event.")
        last, self._unfinished = bytes(self._unfinished), bytearray()
        return self._check(last) if last else None

    async def drain(self) -> None:
        """Read to the end, so that the connection can be reused. The reply is complete, so failures are ignored."""
        with suppress(TimeoutError, LlmError):
            async with asyncio.timeout(0.5):
                async for _ in self._body:
                    pass

    @property
    def has_failed(self) -> bool:
        """Whether the vendor ended the reply with a reason that means a failure."""
        return _INCOMPLETE.get(self.reason) not in (None, "length")

    def corrections(self) -> Json:
        """Return a last chunk of Chat Completions, with what the library may have got wrong."""
        return {"choices": [{"finish_reason": _INCOMPLETE.get(self.reason)}], "usage": self._usage}

    def _read_event(self, event: Json) -> None:
        if event.get("error") or "error" in (event.get("type"), event.get("object")):
            raise wire.error_from(200, event)
        if event.get("type") == "message-end" and (usage := event["delta"].get("usage")):
            tokens = usage.get("tokens") or usage.get("billed_units") or {}
            counts = {"prompt_tokens": tokens.get("input_tokens"), "completion_tokens": tokens.get("output_tokens")}
            self._usage = counts | {"cached_tokens": usage.get("cached_tokens")}

    def _check(self, line: bytes) -> str:
        if not self._has_begun and line.strip():
            self._has_begun, line = True, line.removeprefix(b"\xef\xbb\xbf")
            self._is_json_lines = line.startswith(b"{") and line.rstrip().endswith(b"}")
        text = (line[5:] if line.startswith(b"data:") else line if self._is_json_lines else b"").strip()
        if text and not text.startswith(b"[DONE]") and isinstance(event := from_json(text), dict):
            self._read_event(event)
        for reason in _REASON.findall(line):
            self.reason = reason.decode().lower()
        if self._needs_json_lines and not (line := text):
            return ""
        for raw, escaped in _LINE_BREAKS.items():
            line = line.replace(raw, escaped)
        return line.decode("latin-1") + "\n"
