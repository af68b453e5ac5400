"""Ending what a plugin has opened, without waiting for ever."""

import asyncio
from contextlib import AbstractAsyncContextManager
from typing import Any

from seamline._util import logger
from seamline._util.errors import PluginCode

SECONDS_TO_STOP = 10


async def close_with_timeout(manager: AbstractAsyncContextManager[Any], what: str) -> None:
    """As if all went well: it cannot swallow a failure, and needs no "finally" to clean up after one."""
    try:
        async with asyncio.timeout(SECONDS_TO_STOP) as patience:
            with PluginCode():
                await manager.__aexit__(None, None, None)
    except TimeoutError:
        if not patience.expired():
            raise
        logger.warning("%s was cancelled, after %g s of stopping.", what, SECONDS_TO_STOP)
