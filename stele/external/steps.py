"""A user's function as a step: how it is called, and what its ending means."""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any

import msgspec

from stele.external.client import Task
from stele.external.parameters import ParameterMismatch, Parameters
from stele_core.exact_json import Unencodable, encode

Variables = dict[str, msgspec.Raw]

_current: contextvars.ContextVar[Task] = contextvars.ContextVar("task")


class TaskError(Exception):
    """Fails an attempt with `error`, a value of the function's error type."""

    def __init__(self, error: Any = None) -> None:
        super().__init__(error)
        self.error = error


class PermanentError(TaskError):
    """Fails the task, whatever retries are left."""


class Unusable(Exception):
    """A function's arguments or result do not fit, and would not on another attempt."""


def current_task() -> Task:
    """The task that the calling function is doing."""
    return _current.get()


@dataclass
class Step:
    function: Callable[..., Any]
    is_activity: bool  # called with keywords, and not with the task
    processes: list[str] = field(default_factory=list)
    retries: int = 0
    retry_ms: int = 0
    local_names: Mapping[str, Any] = field(default_factory=dict)  # where it was decorated
    _parameters: Parameters | None = None

    def read_annotations(self) -> None:
        """Call this once the function's module has loaded, as they may name later classes."""
        if self.is_activity:
            self._parameters = Parameters(self.function, self.local_names)

    async def perform(
        self, task: Task, threads: Executor, stop: asyncio.Event
    ) -> Variables | BaseException:
        """Return the variables to complete the task with, or whatever the function raised.

        Setting `stop` cancels an `async` function. A thread cannot be stopped, and is waited for.
        """
        _current.set(task)
        if inspect.iscoroutinefunction(self.function):
            ended = self._call(task)
        else:  # on a thread, so that heartbeats go on while it blocks
            loop, context = asyncio.get_running_loop(), contextvars.copy_context()
            ended = await loop.run_in_executor(threads, context.run, self._call, task)
        if isinstance(ended, Awaitable):
            return await self._await_unless_stopped(ended, stop)
        return ended

    def _call(self, task: Task) -> Variables | BaseException | Awaitable[Any]:
        """Errors are returned, as a future cannot carry some, and others would stop the loop."""
        try:
            if self._parameters:
                value = self.function(**self._arguments(self._parameters, task))
            else:
                value = self.function(task)
            return value if isinstance(value, Awaitable) else self._as_variables(value)
        except BaseException as error:
            return error

    async def _await_unless_stopped(
        self, awaitable: Awaitable[Any], stop: asyncio.Event
    ) -> Variables | BaseException:
        async def finish() -> Variables | BaseException:
            try:
                return self._as_variables(await awaitable)
            except BaseException as error:
                return error

        running, stopping = asyncio.create_task(finish()), asyncio.create_task(stop.wait())
        try:
            await asyncio.wait([running, stopping], return_when=asyncio.FIRST_COMPLETED)
        finally:
            stopping.cancel()
            running.cancel()
            await asyncio.wait([running])  # for its `finally` blocks
        return asyncio.CancelledError() if running.cancelled() else running.result()

    @staticmethod
    def _arguments(parameters: Parameters, task: Task) -> dict[str, Any]:
        try:
            return parameters.decode(task.variables)
        except ParameterMismatch as mismatch:
            raise Unusable(str(mismatch)) from None

    def _as_variables(self, value: Any) -> Variables:
        """Encoded now, as the report may be sent more than once and the value may change."""
        try:
            json = encode(value, "result")
        except Unencodable as error:
            raise Unusable(f"What it returned cannot be turned into JSON: {error}") from None
        if self.is_activity:
            return {"result": msgspec.Raw(json)}
        try:
            return msgspec.json.decode(json, type=Variables | None) or {}
        except msgspec.ValidationError:
            kind = type(value).__name__
            raise Unusable(f"It returned a {kind}. Return a dict of variables, or None.") from None
