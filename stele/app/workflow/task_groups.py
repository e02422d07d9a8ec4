"""Makes a `TaskGroup` whose child fails pass on a cancel exactly once, in every version of Python.

Before 3.13, the group's error replaces a cancel that arrives inside it. Since then, the group
cancels its task again, even for a cancel that the task had already handled before it entered.
"""

import asyncio
import functools
import sys
from typing import Any

from stele.app import internals
from stele.app.workflow.futures import Task
from stele.app.workflow.message_tasks import MessageTask
from stele.app.workflow.patching import before_async_method


def install() -> None:
    before_async_method(asyncio.TaskGroup, "__aenter__", _note_entry)
    original = asyncio.TaskGroup.__aexit__

    @functools.wraps(original)
    async def leave(group: Any, *error: Any) -> None:
        task = internals.parent_task(group)
        has_succeeded = False
        try:
            await original(group, *error)
            has_succeeded = error[0] is None
        except BaseExceptionGroup:
            if isinstance(task, Task):
                _correct_cancel(group, task)
            raise
        finally:
            if isinstance(task, MessageTask):
                task.leave_group(group, has_succeeded)

    asyncio.TaskGroup.__aexit__ = leave  # type: ignore[assignment,method-assign]


def _note_entry(_run: object, group: Any) -> None:
    task = asyncio.current_task()
    if isinstance(task, Task):
        group._stele_on_entry = task.stop_requests, task.cancelling()


def _correct_cancel(group: Any, task: Task) -> None:
    stop_requests, cancelling = group._stele_on_entry
    if sys.version_info < (3, 13):
        if task.stop_requests > stop_requests:
            asyncio.Task.uncancel(task)
            asyncio.Task.cancel(task)
    elif task.cancelling() <= cancelling:
        while task.cancelling():  # which withdraws the new cancel once the count is 0
            asyncio.Task.uncancel(task)
