import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

Value = TypeVar("Value")


async def first_of(*works: Coroutine[Any, Any, Value]) -> Value:
    """What the first to end gives or raises. The others are cancelled, and have ended by then."""
    tasks = list(map(asyncio.create_task, works))
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return next(task for task in tasks if task in done).result()
