"""A user's function as a step: how it is called, and what its ending means."""

import asyncio
import contextvars
import functools
import inspect
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any, NamedTuple

import msgspec

from stele.external.client import Task, encode

_current: contextvars.ContextVar[Task] = contextvars.ContextVar("task")


class TaskError(Exception):
    """Fails an attempt with `error`, a value of the function's error type."""

    def __init__(self, error: Any = None) -> None:
        super().__init__(error)
        self.error = error


class PermanentError(TaskError):
    """Fails the task, whatever retries are left."""


def current_task() -> Task:
    """The task that the calling function is doing."""
    return _current.get()


class Step(NamedTuple):
    function: Callable[..., Any]
    is_activity: bool  # called with keywords, and not with the task
    processes: list[str]
    retries: int = 0
    retry_ms: int = 0

    async def perform(self, task: Task, threads: Executor) -> dict[str, msgspec.Raw]:
        """The variables to complete the task with."""
        _current.set(task)
        call = (
            functools.partial(self.function, **task.variables)
            if self.is_activity
            else functools.partial(self.function, task)
        )
        if inspect.iscoroutinefunction(self.function):
            value = call()
        else:  # on a thread, so that heartbeats go on while it blocks
            loop = asyncio.get_running_loop()
            value = await loop.run_in_executor(
                threads, contextvars.copy_context().run, _plain, call
            )
        if inspect.isawaitable(value):
            value = await value
        return _as_variables({"result": value} if self.is_activity else value)


class Unusable(Exception):
    """What a function returned cannot be its result, and would not be on another attempt."""


def _plain(call: Callable[[], Any]) -> Any:
    try:
        return call()
    except StopIteration as error:  # which a future cannot carry, so its waiter would hang
        raise RuntimeError("The function raised StopIteration.") from error


def _as_variables(value: Any) -> dict[str, msgspec.Raw]:
    """Encoded now, as the report may be sent more than once and the value may change."""
    try:
        return msgspec.json.decode(encode(value), type=dict[str, msgspec.Raw] | None) or {}
    except msgspec.ValidationError:
        kind = type(value).__name__
        raise Unusable(f"It returned a {kind}. Return a dict of variables, or None.") from None
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise Unusable(f"What it returned cannot be turned into JSON: {error}.") from None
