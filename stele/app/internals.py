"""The private parts of asyncio, importlib and warnings that Stele uses, all in one file."""

import asyncio
import importlib
import warnings
from collections.abc import Callable, Iterable
from typing import Any

GATHERING_FUTURE_NAME = "_GatheringFuture"  # in `asyncio.tasks`
GatheringFuture: Any = getattr(asyncio.tasks, GATHERING_FUTURE_NAME)

# The functions that cancel a task only to interrupt one block of it.
SCOPE_CANCELLERS = (
    "TaskGroup._on_task_done",
    "TaskGroup._aexit",
    "TaskGroup.__aexit__",
    "Timeout._on_timeout",
)
# The functions that cancel a task for a parent which raises even if that task then returns.
GROUP_CANCELLERS = "_GatheringFuture.cancel", "TaskGroup._abort"

running_loop = asyncio._get_running_loop
set_running_loop = asyncio._set_running_loop
enter_task = asyncio._enter_task
leave_task = asyncio._leave_task
unregister_task = asyncio._unregister_task


def run_handles(handles: Iterable[asyncio.Handle]) -> None:
    """Runs the callbacks that have not been cancelled."""
    for handle in handles:
        if not handle._cancelled:
            handle._run()


def awaited_by(task: Any) -> "asyncio.Future[Any] | None":
    """Returns the future that a task is waiting for."""
    future: asyncio.Future[Any] | None = task._fut_waiter
    return future


def has_callbacks(future: "asyncio.Future[Any]") -> bool:
    return bool(future._callbacks)


def has_unread_error(future: "asyncio.Future[Any]") -> bool:
    return future._log_traceback


def peek_error(future: "asyncio.Future[Any]") -> BaseException | None:
    """Returns a future's exception, without marking it as read."""
    return future._exception


def has_result(future: "asyncio.Future[Any]") -> bool:
    return future._state == "FINISHED" and future._exception is None


def peek_result(future: Any) -> Any:
    """Returns a future's result, or None if it has none."""
    return future._result


def allow_destroying(task: Any) -> None:
    """Stops asyncio from logging that a task was destroyed while it was pending."""
    task._log_destroy_pending = False


def parent_task(group: Any) -> "asyncio.Task[Any] | None":
    """Returns the task that has entered a `TaskGroup`."""
    task: asyncio.Task[Any] | None = group._parent_task
    return task


def wrap_import_lock(subclass: Callable[[Any], type]) -> None:
    """Replaces the context manager that every import holds with `subclass(original)`."""
    bootstrap: Any = importlib.import_module("importlib._bootstrap")
    bootstrap._ModuleLockManager = subclass(bootstrap._ModuleLockManager)


def replace_unawaited_warning(warn: Callable[[Any], None]) -> Callable[[Any], None]:
    """Has Python call `warn` with each coroutine that is freed unstarted. Returns the original."""
    module: Any = warnings
    original: Callable[[Any], None] = module._warn_unawaited_coroutine
    module._warn_unawaited_coroutine = warn
    return original
