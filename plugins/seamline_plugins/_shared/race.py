"""Runs coroutines until the first one ends."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

Value = TypeVar("Value")


async def first_of(*coroutines: Coroutine[Any, Any, Value]) -> Value:
    """Return the result of the first coroutine to end, or raise its error. Cancel the others, and wait for them."""
    tasks = list(map(asyncio.create_task, coroutines))
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return next(task for task in tasks if task in done).result()
