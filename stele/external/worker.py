"""A worker outside: polls for as many tasks as it has room for, keeps their locks, and reports."""

import asyncio
import contextlib
import logging
import os
import random
import secrets
import signal
import socket
import sys
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from time import monotonic
from typing import Any, TypeVar

import msgspec
import structlog

from stele.errors import Unreachable
from stele.external.client import Task, TaskClient, TaskRefused, encode, listed
from stele.external.steps import PermanentError, Step, TaskError, Unusable

F = TypeVar("F", bound=Callable[..., Any])

FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS = 0.05, 2.0  # while the server is away
LAST_POLL_SECONDS = 0.25
LONGEST_MESSAGE = 4000
LONGEST_ERROR = 32 << 10  # which every server takes, whatever its limit on values

# Through `logging`, so that the program that hosts the worker decides where its log goes.
_logger = logging.getLogger("stele.external")
log = structlog.wrap_logger(
    _logger,
    [
        structlog.processors.format_exc_info,
        structlog.dev.ConsoleRenderer(
            colors=False, repr_native_str=True, exception_formatter=structlog.dev.plain_traceback
        )
        if sys.stderr and sys.stderr.isatty()
        else structlog.processors.JSONRenderer(),
    ],
    structlog.stdlib.BoundLogger,
)


class Worker:
    """`url` and `token` are those of a `TaskClient`."""

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        worker_id: str | None = None,
        concurrency: int = 4,
        lock_duration_ms: int = 30_000,
        request_timeout_ms: int = 20_000,
    ) -> None:
        if min(concurrency, lock_duration_ms, request_timeout_ms) < 1:
            raise ValueError("concurrency, lock_duration_ms and request_timeout_ms start at 1.")
        self.worker_id = worker_id or f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(3)}"
        self._client, self._concurrency = TaskClient(url, token=token), concurrency
        self._lock_ms, self._poll_ms = lock_duration_ms, request_timeout_ms
        self._steps: dict[str, Step] = {}
        self._stopping = False
        self._polling: asyncio.Task[None] | None = None

    def topic(
        self,
        topic: str,
        *,
        process_definition_ids: Iterable[str] = (),
        retries: int = 0,
        retry_timeout_ms: int = 0,
    ) -> Callable[[F], F]:
        """Decorate a function that takes a `Task`, and returns a dict of variables or None.

        `retries` come before any that the manifest gives.
        """
        if min(retries, retry_timeout_ms) < 0:
            raise ValueError("retries and retry_timeout_ms cannot be negative.")
        processes = listed(process_definition_ids)
        return self._adding(topic, lambda f: Step(f, False, processes, retries, retry_timeout_ms))

    def activity(self, name: str) -> Callable[[F], F]:
        """Decorate the function behind an `activity_external`. Its params come as keywords."""
        return self._adding(name, lambda function: Step(function, True, []))

    def run(self) -> None:
        """Work until SIGINT or SIGTERM, and then finish what is in hand."""
        if not _logger.hasHandlers():
            _logger.addHandler(logging.StreamHandler())
            _logger.setLevel(logging.INFO)

        async def main() -> None:
            with self._stopping_on_signals():
                await self.serve()

        try:
            asyncio.run(main())
        except TaskRefused as refused:
            raise SystemExit(f"Error: {refused}") from None

    async def serve(self) -> None:
        """Work until `stop`, on the running loop. Raises `TaskRefused` if polling is refused."""
        if not self._steps:
            raise ValueError("The worker has nothing to do. Use @worker.topic or @worker.activity.")
        log.info("Ready", server=self._client.url, worker_id=self.worker_id, topics=[*self._steps])
        jobs: set[asyncio.Task[None]] = set()
        threads = ThreadPoolExecutor(self._concurrency, thread_name_prefix="task")
        self._polling = polling = asyncio.create_task(self._poll(jobs, threads))
        try:
            await asyncio.wait([polling])
            if jobs:
                log.info("Finishing the tasks in hand", count=len(jobs))
                await asyncio.wait(jobs)
            if not polling.cancelled():
                polling.result()
        finally:
            self._polling, self._stopping = None, False
            for task in (polling, *jobs):
                task.cancel()
            await asyncio.wait([polling, *jobs])
            threads.shutdown(wait=False)
            await self._client.close()

    def stop(self) -> None:
        """Take no more tasks. Any thread may call this."""
        self._stopping = True
        if polling := self._polling:
            # A poll that has found tasks is let through, or they would stay locked and not be done.
            loop = polling.get_loop()
            loop.call_soon_threadsafe(lambda: loop.call_later(LAST_POLL_SECONDS, polling.cancel))

    def _adding(self, topic: str, step: Callable[[Any], Step]) -> Callable[[F], F]:
        if not isinstance(topic, str):
            raise TypeError('The decorator needs a name, as in @worker.topic("send-email").')

        def add(function: F) -> F:
            self._steps[topic] = step(function)
            return function

        return add

    @contextlib.contextmanager
    def _stopping_on_signals(self) -> Iterator[None]:
        on_main = threading.current_thread() is threading.main_thread()
        numbers = [signal.SIGINT, signal.SIGTERM] if on_main else []

        def drain(*_: object) -> None:
            for number in numbers:  # so that a second signal ends the process at once
                signal.signal(number, signal.SIG_DFL)
            self.stop()

        before = {number: signal.signal(number, drain) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    async def _poll(self, jobs: set[asyncio.Task[None]], threads: Executor) -> None:
        subscriptions = {topic: step.processes for topic, step in self._steps.items()}
        freed, waits = asyncio.Event(), None
        while not self._stopping:
            if len(jobs) == self._concurrency:
                freed.clear()
                await freed.wait()
                continue
            try:
                tasks = await self._client.fetch_and_lock(
                    self.worker_id,
                    subscriptions,
                    max_tasks=self._concurrency - len(jobs),
                    lock_duration_ms=self._lock_ms,
                    request_timeout_ms=self._poll_ms,
                )
            except Unreachable as error:
                if waits is None:
                    log.warning("The server is away; retrying", cause=str(error))
                    waits = _backoff()
                await asyncio.sleep(next(waits))
                continue
            if waits is not None:
                log.info("The server is back")
                waits = None
            for task in tasks:
                jobs.add(job := asyncio.create_task(self._do(task, threads)))
                job.add_done_callback(jobs.discard)
                job.add_done_callback(lambda _: freed.set())

    async def _do(self, task: Task, threads: Executor) -> None:
        step = self._steps[task.topic]
        heartbeat = asyncio.create_task(self._keep_locked(task))
        try:
            try:
                variables = await step.perform(task, threads)
                await self._insist(lambda: self._complete(task, variables))
            except _Unreported:
                raise
            except (Exception, SystemExit, asyncio.CancelledError) as error:
                if (job := asyncio.current_task()) and job.cancelling():
                    raise  # any other cancellation is one that the function let out
                await self._fail(task, step, error)
        except _Unreported as error:
            log.warning("A task's end was not recorded", execution=_name(task), cause=str(error))
        finally:
            heartbeat.cancel()

    async def _complete(self, task: Task, variables: dict[str, msgspec.Raw]) -> None:
        try:
            await self._client.complete_task(task, variables)
        except TaskRefused as refused:
            if refused.status in (400, 413, 422):
                raise Unusable(refused.message) from None
            raise

    async def _fail(self, task: Task, step: Step, error: BaseException) -> None:
        message = _describe(error)[:LONGEST_MESSAGE].encode(errors="replace").decode()
        meant = isinstance(error, TaskError | Unusable)
        log.warning(
            "A task failed",
            topic=task.topic,
            execution=_name(task),
            cause=message,
            exc_info=None if meant else error,
        )
        permanent = isinstance(error, PermanentError | Unusable)
        value: Any = msgspec.UNSET
        if isinstance(error, TaskError) and error.error is not None:
            # One that cannot be sent goes as its message.
            with contextlib.suppress(TypeError, ValueError, OverflowError, RecursionError):
                if len(encoded := encode(error.error)) <= LONGEST_ERROR:
                    value = msgspec.Raw(encoded)
        await self._insist(
            lambda: self._client.fail_task(
                task,
                message,
                retries=0 if permanent else max(step.retries - task.retry_count, 0),
                retry_timeout_ms=step.retry_ms,
                error=value,
                permanent=permanent,
            )
        )

    async def _keep_locked(self, task: Task) -> None:
        try:
            while True:
                await asyncio.sleep(self._lock_ms / 3000)
                await self._insist(lambda: self._client.extend_lock(task, self._lock_ms))
        except _Unreported as error:
            log.warning("A task's lock was lost", execution=_name(task), cause=str(error))

    async def _insist(self, send: Callable[[], Awaitable[object]]) -> None:
        """Ride out an absent server for as long as a lock lasts. After that, it has lapsed."""
        deadline = monotonic() + self._lock_ms / 1000
        for wait in _backoff():
            try:
                await send()
                return
            except (TaskRefused, Unreachable) as error:
                if isinstance(error, TaskRefused) or monotonic() > deadline:
                    raise _Unreported(str(error)) from None
            await asyncio.sleep(wait)


class _Unreported(Exception):
    """The server did not take a report. The task has ended, or will be offered again."""


def _backoff() -> Iterator[float]:
    wait = FIRST_WAIT_SECONDS
    while True:
        yield wait * random.uniform(0.5, 1)
        wait = min(2 * wait, LONGEST_WAIT_SECONDS)


def _name(task: Task) -> str:
    """The id that `stele execution` and the other logs know it by."""
    return task.execution_id or task.id


def _describe(error: BaseException) -> str:
    name, text = type(error).__name__, ""
    with contextlib.suppress(Exception):  # its __str__ is the user's code too
        text = "" if error.args == (None,) else str(error)
    return f"{name}: {text}" if isinstance(error, KeyError) else text or name
