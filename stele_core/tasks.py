"""Runs background asyncio tasks for as long as a block lasts."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Coroutine
from typing import Any


@contextlib.asynccontextmanager
async def running(*loops: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run each coroutine in the background until the block ends.

    If one raises, the block is cancelled and that error is raised, outside any exception group.
    """
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(loop) for loop in loops]
            try:
                yield
            finally:
                await _cancel_all(tasks)
    except BaseExceptionGroup as errors:
        raise errors.exceptions[0] from errors.exceptions[0].__cause__


async def _cancel_all(tasks: list[asyncio.Task[None]]) -> None:
    # redis-py can swallow a cancellation that coincides with one of its timeouts, so repeat it.
    while tasks := [task for task in tasks if task.cancel()]:
        await asyncio.wait(tasks, timeout=0.1)
