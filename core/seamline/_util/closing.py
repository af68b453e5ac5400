"""Closes what a plugin has opened, without waiting forever."""

import asyncio
from contextlib import AbstractAsyncContextManager
from typing import Any

from seamline._util import logger
from seamline._util.errors import PluginCode

SECONDS_TO_STOP = 10


async def close_with_timeout(manager: AbstractAsyncContextManager[Any], what: str) -> None:
    """Exit `manager` with no exception, so that it cannot swallow a failure and needs no `finally` to clean up."""
    try:
        async with asyncio.timeout(SECONDS_TO_STOP) as timeout:
            with PluginCode():
                await manager.__aexit__(None, None, None)
    except TimeoutError:
        if not timeout.expired():
            raise
        logger.warning("%s was cancelled, after %g s of stopping.", what, SECONDS_TO_STOP)
