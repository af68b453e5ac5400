"""Recognises a tool call that a model wrote as text. Such a call is never run, since the text may only quote it."""

import re
from collections.abc import Iterator

from seamline.llm import Request

MAX_CHARACTERS = 100_000  # Of a longer reply, only the end is examined.
_QUOTE_CHARACTERS = 40

# The markers of chat templates, each followed by the start of a call.
_MARKERS = r"""(?ix)
    <(?:tool_calls?|tool_use|tool_code|function_calls?|functioncall)>\s*(?:[\[{<]|[\w.-]{1,64}\s*[(<{])
  | <tools?>\s*[\[{] | <function=[\w.-]+> | <(?:invoke|function)\ name= | \[TOOL_(?:CALLS|REQUEST)\]\s*[\w\[{]
  | <[|\uff5c](?:python_tag|tool[_\u2581]call|action_start)[^>]{0,20}> | \bto=functions\.\w
"""
_FENCE = r"(?ms)^[ \t]*(```|~~~)(?P<language>[^\n]*)\n(?P<code>.*?)(?:^[ \t]*\1|\Z)"
_ANNOUNCES = r"(?i)\b(I will|I.ll|let me|let.s|I.m going to)\b(?!.*\b(show|example|explain))"
_INLINE_QUOTES = r"(?m)`[^`\n]+`|^[ \t]*>.*"


def is_text_call(text: str, request: Request, *, in_code: bool = False) -> bool:
    """Return whether `text` is an attempt to call one of the request's tools.

    A call that the user or a tool result has shown is a quotation. So is a call in a code block amid other text,
    unless the text announces the call, or `in_code` is set.
    """
    text = text[-MAX_CHARACTERS:].strip()
    if not (request.tools and ("{" in text or "<" in text or "=" in text or "[" in text)):
        return False
    if not in_code:
        text = _without_quotations(text)
    calls = ["".join(text[start : start + 200].split())[:_QUOTE_CHARACTERS] for start in _find_calls(text, request)]
    if not calls:
        return False
    shown = "".join("".join(message.text for message in request.messages if message.role != "assistant").split())
    return any(call not in shown for call in calls[:100])


def _without_quotations(text: str) -> str:
    def keep_if_call(fence: re.Match[str]) -> str:
        if fence["language"].strip().startswith("tool"):  # Gemma writes its calls in a ```tool_code block.
            return f"<tool_call>{fence['code']}"
        is_announced = re.search(_ANNOUNCES, text[max(0, fence.start() - 300) : fence.start()])
        return fence["code"] if fence[0] == text or is_announced else ""

    return re.sub(_INLINE_QUOTES, "", re.sub(_FENCE, keep_if_call, text))


def _find_calls(text: str, request: Request) -> Iterator[int]:
    names = rf"(?:\w+[.:])?(?i:{'|'.join(re.escape(tool.name) for tool in request.tools)})"
    yield from (found.start() for found in re.finditer(_MARKERS, text))
    is_json_answer = request.json_mode or request.schema is not None
    if not is_json_answer and re.search(r"""["'](arguments|parameters|args|input|action_input)["']\s*:""", text):
        as_json = rf"""["'](?:name|tool|function|action)["']\s*:\s*["']{names}["']"""
        yield from (found.start() for found in re.finditer(as_json, text))
    as_xml, as_python = rf"(?m)^<({names})>\s*<\w+>", rf"""(?m)^\[?{names}\(\s*(?:\w+\s*=|\{{).*\)\]?\Z"""
    yield from (found.start() for pattern in (as_xml, as_python) for found in re.finditer(pattern, text))
