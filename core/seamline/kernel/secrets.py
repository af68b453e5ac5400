"""Keeps credentials out of dumps and out of the environment of commands."""

import os
import re

from seamline.kernel import variables

MASK = "<masked>"
_IN_URL = re.compile(
    r"""(?P<before> ://[^/\s:@]*: | https?://(?=[^/\s:@]+@) ) (?!\$\{) [^/\s]+ (?=@)
      | (?P<parameter> [?&][\w-]{0,40}(?:key|token|secret|password|sig)\w{0,40}= ) (?!\$\{) [^&\s]+""",
    re.VERBOSE | re.IGNORECASE,
)
_HARMLESS = re.compile(r"(?i)(bearer|basic|token)?\W?")
_MASKED = re.compile(rf"\A{MASK}(\Z|\$)|[}}=]{MASK}|[:/]{MASK}@|:-{MASK}\}}")
_SHORTEST = 8  # A shorter value, such as a dummy key, could equal an innocent variable by chance.
_SHORTEST_IN_TEXT = 20  # A dummy key, as local servers take, may well stand in the user's own code.


def mask(text: str) -> str:
    """A secret as it may be shown. A variable stays as written, since its name is no secret."""
    if not variables.names(text):
        return MASK
    return variables.replace_literals(text, lambda literal: literal if _HARMLESS.fullmatch(literal) else MASK)


def mask_in_url(text: str) -> str:
    return _IN_URL.sub(rf"\g<before>\g<parameter>{MASK}", text) if "://" in text else text


def is_masked(text: str) -> bool:
    return bool(_MASKED.search(text))


class Secrets:
    def __init__(self) -> None:
        self.variables: set[str] = set()
        self.values: set[str] = set()

    def masked(self, text: str, mark: str) -> str:
        for secret in sorted(self._known(), key=len, reverse=True):  # One may hold another.
            if len(secret) >= _SHORTEST_IN_TEXT and secret[:_SHORTEST_IN_TEXT] in text:
                text = text.replace(secret, mark)
                for end in range(_SHORTEST_IN_TEXT, len(secret)) if "…" in text else ():  # Where a line was clipped.
                    text = text.replace(f"{secret[:end]}…", f"{mark}…")
        return text

    def environment(self) -> dict[str, str]:
        """This process's environment, less every credential, under whatever name it is held."""
        values = self._known()
        return {
            name: value
            for name, value in os.environ.items()
            if name not in self.variables and not (len(value) >= _SHORTEST and value in values)
        }

    def _known(self) -> set[str]:
        return self.values | {os.environ[name] for name in self.variables if name in os.environ}
