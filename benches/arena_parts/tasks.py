"""Concurrent work. A background task that fails spoils the measurement, so failures are kept."""

import asyncio
import traceback
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeVar

Item = TypeVar("Item")

tasks: set[asyncio.Task[object]] = set()
failures: list[BaseException] = []


def spawn(coroutine: Coroutine[Any, Any, object]) -> None:
    def finished(task: asyncio.Task[object]) -> None:
        tasks.discard(task)
        if not task.cancelled() and (failure := task.exception()):
            failures.append(failure)
            traceback.print_exception(failure)

    task = asyncio.create_task(coroutine)
    tasks.add(task)
    task.add_done_callback(finished)


async def each(items: Iterable[Item], action: Callable[[Item], Awaitable[object]], width: int = 16) -> None:
    """Runs the action on every item, `width` items at a time."""
    remaining = iter(items)

    async def worker() -> None:
        for item in remaining:
            await action(item)

    await asyncio.gather(*(worker() for _ in range(width)))
