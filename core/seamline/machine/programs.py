from __future__ import annotations

import asyncio
import os
from collections.abc import Mapping, Sequence

from seamline.machine.process import Supervised

# Model credentials that no row of the profile may know of.
_CREDENTIAL_ENDINGS = ("_API_KEY", "ANTHROPIC_AUTH_TOKEN", "AWS_BEARER_TOKEN_BEDROCK", "_OAUTH_TOKEN", "HF_TOKEN")


def without_credentials(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if not name.endswith(_CREDENTIAL_ENDINGS)}


class Programs:
    """One session's programs, each with the promises of `seamline.subprocess.Process`."""

    def __init__(self, workspace: str) -> None:
        self._workspace = os.path.expanduser(workspace)
        self._running: set[Supervised] = set()  # For as long as it, or anything that it started, is alive.

    async def spawn(
        self,
        argv: Sequence[str],
        *,
        cwd: str | None,
        env: Mapping[str, str],
        stdin: bool,
        merge_stderr: bool,
        terminal: Sequence[int] | None,
    ) -> Supervised:
        """The keywords are the fields of a `Launch`, but `env` is the whole environment."""
        process = Supervised(argv, os.path.join(self._workspace, cwd or ""), env, stdin, merge_stderr, terminal)
        self._running.add(process)
        process.life.add_done_callback(lambda _: self._running.discard(process))
        await process.started()
        return process

    async def aclose(self) -> None:
        await asyncio.gather(*(process.kill() for process in self._running))
