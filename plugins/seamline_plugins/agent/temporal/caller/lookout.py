import shlex
import time
from contextlib import suppress

from temporalio.service import RPCError

from seamline._util import logger
from seamline_plugins.agent.temporal.connection import Temporal

QUIET_SECONDS = 60  # Between two explanations of a wait.


class Lookout:
    """Tells the user what is amiss with the workers, once for all the turns that it concerns."""

    def __init__(self, temporal: Temporal) -> None:
        self._temporal = temporal
        self._quiet_until = 0.0
        self._lacking: set[str] = set()

    def note_lack(self, tools: list[str]) -> None:
        if news := [tool for tool in tools if tool not in self._lacking]:
            self._lacking.update(news)
            logger.warning("The worker lacks these tools, so add them to its profile: %s.", ", ".join(news))

    async def explain_the_wait(self) -> None:
        if not self._is_due():
            return
        with suppress(RPCError):
            why = "They may be busy, or have just gone." if await self._temporal.workers() else "None is running."
            command = f"seamline --profile worker --set temporal.queue={shlex.quote(self._temporal.queue)}"
            logger.info("Waiting for a worker. %s To start one: %s", why, command)

    def explain_the_silence(self, patience: int) -> None:
        if self._is_due():
            logger.warning("Waiting up to %d s for Temporal at %s.", patience, self._temporal.address)

    def _is_due(self) -> bool:
        if time.monotonic() < self._quiet_until:
            return False
        self._quiet_until = time.monotonic() + QUIET_SECONDS
        return True
