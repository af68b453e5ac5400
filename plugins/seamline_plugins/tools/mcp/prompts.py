"""Runs an MCP server's prompts as slash commands, named `/SERVER:prompt`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from difflib import get_close_matches
from typing import TYPE_CHECKING

from seamline import SeamlineError
from seamline.llm import Text
from seamline.slash import Prompt, Typed
from seamline.text import inert, one_line
from seamline_plugins.tools.mcp.config import ServerFailure

if TYPE_CHECKING:
    from seamline_plugins.tools.mcp.client import ServerClient
    from seamline_plugins.tools.mcp.listing import ListedPrompt

MAX_CHARACTERS = 1_000_000
# Quotes count only around a whole value, so an apostrophe is text. Only \" and \\ are escapes, and only in "...".
_WORD = re.compile(r"""(?:([\w.-]++)=)?(?:"((?:\\.|[^"\\])*+)"(?!\S)|'([^']*+)'(?!\S)|(\S*+))\s*+""", re.DOTALL)


class PromptCommand:
    def __init__(self, client: ServerClient, listed: ListedPrompt) -> None:
        self.client = client
        self.listed = listed
        self.usage = " ".join(name if is_required else f"[{name}]" for name, is_required in listed.arguments.items())
        takes = f" Takes: {one_line(self.usage)}" if self.usage else ""
        self.description = one_line(listed.description or f"A prompt of {client.name}.") + takes

    async def run(self, typed: Typed) -> Prompt:
        from seamline_plugins.tools.mcp.content import convert_messages

        try:
            values = parse_arguments(typed.argument, self.listed.arguments)
        except ValueError as error:
            usage = one_line(f"/{typed.name} {self.usage}", 500)
            raise SeamlineError("USAGE", f"/{typed.name} {error} Usage: {usage}") from None
        server = f'the MCP server "{self.client.name}"'
        try:
            result = await self.client.request(typed.session, lambda sdk: sdk.get_prompt(self.listed.name, values))
        except ServerFailure as error:
            message = f"/{typed.name} failed: {server} {error.cause} {error.fix}"
            raise SeamlineError("TOOL", inert(message.rstrip())) from None
        if not (blocks := convert_messages(result.messages)):
            raise SeamlineError("TOOL", f"{server} gave an empty prompt for /{typed.name}. Check its arguments.")
        if sum(len(block.text) for block in blocks if isinstance(block, Text)) > MAX_CHARACTERS:
            raise SeamlineError("TOOL", f"{server} gave a prompt of over {MAX_CHARACTERS:,} characters. Ask for less.")
        return Prompt(blocks[0].text, blocks[1:]) if isinstance(blocks[0], Text) else Prompt("", blocks)


def parse_arguments(line: str, arguments: Mapping[str, bool]) -> dict[str, str]:
    """Return the values that a line gives. `arguments` says whether each is required. Raises `ValueError`.

    `name=value` sets an argument. Other words fill the other arguments in order, and the last takes all that remain.
    """
    values: dict[str, str] = {}
    words: list[re.Match[str]] = []
    for word in (each for each in _WORD.finditer(line.strip()) if each[0]):
        if (name := word[1]) in values:
            raise ValueError(f'got "{name}" twice.')
        if name in arguments:
            values[name] = _value(word)
        elif name and (meant := get_close_matches(name[:100], arguments, n=1, cutoff=0.8)):
            raise ValueError(f'has no argument "{name}". Write {one_line(meant[0])}=, or put the text in quotes.')
        else:
            words.append(word)
    unset = [name for name in arguments if name not in values]
    if words and not unset:
        raise ValueError(f'has no argument for "{one_line(words[0][0], 40)}". Put a value with spaces in quotes.')
    values |= {name: word[0].rstrip() if word[1] else _value(word) for name, word in zip(unset, words, strict=False)}
    if len(words) > len(unset):
        values[unset[-1]] = "".join(word[0] for word in words[len(unset) - 1 :]).rstrip()
    if missing := [name for name, is_required in arguments.items() if is_required and name not in values]:
        raise ValueError(f"needs a value for {one_line(', '.join(missing))}.")
    return values


def _value(word: re.Match[str]) -> str:
    return re.sub(r'\\(["\\])', r"\1", word[2]) if word[2] is not None else word[3] or word[4] or ""
