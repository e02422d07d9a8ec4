"""Finds the async work that a user's function forgot to wait for, so that it cannot fail unseen."""

import asyncio
import contextlib
import contextvars
import functools
import gc
import inspect
import re
import sys
import warnings
from collections.abc import AsyncIterator, Callable, Iterator
from types import FrameType
from typing import Any

GRACE_SECONDS = 10.0  # for tasks that are still running when their function ends
_NEVER_AWAITED = "coroutine '.*' was never awaited"
_LIBRARY_PATH = re.compile(r"[/\\](site|dist)-packages[/\\]")


class StrayWorkError(Exception):
    """A function ended without awaiting a coroutine, or with tasks that would not finish."""


class _Scope:
    """The work that one call of a function has left behind."""

    def __init__(self, function: Callable[..., Any]) -> None:
        while isinstance(function, functools.partial):
            function = function.func
        self.package = (getattr(inspect.unwrap(function), "__module__", "") or "").partition(".")[0]
        self.tasks: dict[asyncio.Future[Any], str] = {}  # running or failed, with their names
        self.never_awaited: list[str] = []
        self.is_open = True

    def add(self, task: asyncio.Future[Any], name: str) -> None:
        self.tasks[task] = name
        task.add_done_callback(self._forget_unless_failed)

    def running(self) -> list[asyncio.Future[Any]]:
        return [task for task in self.tasks if not task.done()]

    def _forget_unless_failed(self, task: asyncio.Future[Any]) -> None:
        if not _has_unseen_error(task):
            self.tasks.pop(task, None)


_scope: contextvars.ContextVar[_Scope | None] = contextvars.ContextVar("stray_work", default=None)
_is_collecting = False


@contextlib.contextmanager
def checking_awaits(function: Callable[..., Any]) -> Iterator[_Scope]:
    """Raise `StrayWorkError` if a block that calls `function` drops a coroutine unawaited."""
    _install_warning_hook()
    scope = _Scope(function)
    token = _scope.set(scope)
    try:
        yield scope
    finally:
        scope.is_open = False
        _scope.reset(token)
    if scope.never_awaited:
        raise StrayWorkError(f"The {scope.never_awaited[0]}, so it did not run. Add `await`.")


@contextlib.asynccontextmanager
async def supervising(function: Callable[..., Any]) -> AsyncIterator[None]:
    """Check a block that awaits `function` like `checking_awaits`, and see its tasks to an end.

    Tasks get `GRACE_SECONDS` after the block, or none if it is cancelled, and are then cancelled.
    If the block itself raised nothing, this raises the first error of a task that nobody
    retrieved, or else `StrayWorkError` for the tasks that it cancelled. Tasks that a library or
    `asyncio.shield` starts are left alone.
    """
    _install_task_factory(asyncio.get_running_loop())
    with checking_awaits(function) as scope:
        try:
            try:
                yield
            except Exception:
                await _wait_for_tasks(scope)
                raise
            await _wait_for_tasks(scope)
        finally:
            unfinished = [scope.tasks[task] for task in scope.running() if task.cancel()]
            await _wait_for_tasks(scope)  # for their `finally` blocks
        for task in scope.tasks:
            if _has_unseen_error(task):
                task.result()
        if unfinished:
            raise StrayWorkError(
                f"Tasks were still running {GRACE_SECONDS:g} s after the function returned, and "
                f"were cancelled: {', '.join(dict.fromkeys(unfinished))}. Await or cancel them."
            )


async def _wait_for_tasks(scope: _Scope) -> None:
    if not scope.running():
        return
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(GRACE_SECONDS):
            while running := scope.running():  # they may start others
                await asyncio.wait(running)


def _has_unseen_error(task: asyncio.Future[Any]) -> bool:
    # asyncio has no public way to ask this. The flag drives its "never retrieved" log message.
    return bool(task._log_traceback)


class _TaskFactory:
    """Creates tasks as the loop did before, and adds the user's own to the current scope."""

    def __init__(self, previous: Callable[..., asyncio.Future[Any]] | None) -> None:
        self._previous = previous

    def __call__(self, loop: asyncio.AbstractEventLoop, coro: Any, /, **options: Any) -> Any:
        if self._previous:
            task = self._previous(loop, coro, **options)
        else:
            task = asyncio.Task(coro, loop=loop, **options)
        scope = _scope.get()
        if scope and scope.is_open and _is_started_by_user(sys._getframe(1), scope.package):
            scope.add(task, getattr(coro, "__qualname__", "a task"))
        return task


def _install_task_factory(loop: asyncio.AbstractEventLoop) -> None:
    previous = loop.get_task_factory()
    if not isinstance(previous, _TaskFactory):
        loop.set_task_factory(_TaskFactory(previous))


def _is_started_by_user(frame: FrameType | None, user_package: str) -> bool:
    """A library's tasks, such as a connection pool's, are meant to outlive the call."""
    while frame is not None:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package != "asyncio":
            return package == user_package or not _LIBRARY_PATH.search(frame.f_code.co_filename)
        if frame.f_code.co_name in ("shield", "run_forever"):
            return False
        frame = frame.f_back
    return False


class _WarningHook:
    """Gives "never awaited" warnings to the current scope, and shows all others as before."""

    def __init__(self, previous: Callable[..., None]) -> None:
        self._previous = previous

    def __call__(self, message: Warning | str, *details: Any, **options: Any) -> None:
        scope = _scope.get()
        match = re.match(_NEVER_AWAITED, str(message))
        # The cycle collector may free a coroutine that some other call made.
        if match and scope and scope.is_open and not _is_collecting:
            scope.never_awaited.append(match[0])
        else:
            self._previous(message, *details, **options)


def _install_warning_hook() -> None:
    if isinstance(warnings.showwarning, _WarningHook):
        return
    # By default Python warns only once for each line.
    warnings.filterwarnings("always", _NEVER_AWAITED, RuntimeWarning)
    warnings.showwarning = _WarningHook(warnings.showwarning)
    if _note_collection not in gc.callbacks:
        gc.callbacks.append(_note_collection)


def _note_collection(phase: str, _info: dict[str, int]) -> None:
    global _is_collecting
    _is_collecting = phase == "start"
