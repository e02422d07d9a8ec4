"""An external worker: polls for tasks, runs them, keeps their locks and reports the results."""

import asyncio
import contextlib
import functools
import logging
import os
import secrets
import signal
import socket
import sys
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, TypeVar

from stele.errors import PermanentError, TaskError, Unreachable
from stele.external import failures
from stele.external.client import Task, TaskClient, TaskRefused, as_list
from stele.external.locks import Lock, LockKeeper
from stele.external.retrying import ReportFailed, backoff, send_with_retries
from stele.external.steps import InvalidValue, Step, Variables
from stele_core.errors import SteleError
from stele_core.exact_json import Unencodable
from stele_core.logs import library_log
from stele_core.tracing import user_spans
from stele_core.tracing.settings import read_settings

log = library_log("stele.external")

F = TypeVar("F", bound=Callable[..., Any])

LAST_POLL_SECONDS = 0.25


class Worker:
    """Runs decorated Python functions for the external tasks that it fetches.

    `url` and `token` are those of a `TaskClient`.
    """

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
        self._client = TaskClient(url, token=token)
        self._concurrency = concurrency
        self._lock_client = TaskClient(url, token=token)  # for the thread that keeps the locks
        self._lock_ms = lock_duration_ms
        self._poll_ms = request_timeout_ms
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
        processes = as_list(process_definition_ids)
        return self._decorator(
            topic, lambda f: Step(f, False, processes, retries, retry_timeout_ms)
        )

    def activity(self, name: str) -> Callable[[F], F]:
        """Decorate the function behind an `activity_external`.

        Its params come as keywords, each decoded by its annotation.
        """
        local_names = sys._getframe(1).f_locals  # which annotations that are strings may name
        return self._decorator(name, lambda function: Step(function, True, local_names=local_names))

    def run(self) -> None:
        """Work until SIGINT or SIGTERM, and then finish the tasks in progress."""
        logger = logging.getLogger("stele.external")
        if not logger.hasHandlers():
            logger.addHandler(logging.StreamHandler())
            logger.setLevel(logging.INFO)

        async def main() -> None:
            with self._stopping_on_signals():
                await self.serve()

        try:
            with _exporting_spans():
                asyncio.run(main())
        except TaskRefused as refused:
            raise SystemExit(f"Error: {refused}") from None

    async def serve(self) -> None:
        """Work until `stop`, on the running loop. Raises `TaskRefused` if polling is refused."""
        if not self._steps:
            raise ValueError("The worker has nothing to do. Use @worker.topic or @worker.activity.")
        for step in self._steps.values():
            step.read_annotations()
        log.info("Ready", server=self._client.url, worker_id=self.worker_id, topics=[*self._steps])
        lock_keeper = LockKeeper(self._lock_client, self.worker_id, self._lock_ms)
        async with lock_keeper.running():
            await self._work(lock_keeper)

    async def _work(self, lock_keeper: LockKeeper) -> None:
        jobs: set[asyncio.Task[None]] = set()
        threads = ThreadPoolExecutor(self._concurrency, thread_name_prefix="task")
        polling = asyncio.create_task(self._poll(jobs, threads, lock_keeper))
        self._polling = polling
        try:
            await asyncio.wait([polling])
            if jobs:
                log.info("Finishing the tasks in hand", count=len(jobs))
                await asyncio.wait(jobs)
            if not polling.cancelled():
                polling.result()
        finally:
            self._polling = None
            self._stopping = False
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

    def _decorator(self, topic: str, step: Callable[[Any], Step]) -> Callable[[F], F]:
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

    async def _poll(
        self, jobs: set[asyncio.Task[None]], threads: Executor, lock_keeper: LockKeeper
    ) -> None:
        subscriptions = {topic: step.processes for topic, step in self._steps.items()}
        freed = asyncio.Event()
        waits = None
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
                    waits = backoff()
                await asyncio.sleep(next(waits))
                continue
            if waits is not None:
                log.info("The server is back")
                waits = None
            locks = [Lock(task) for task in tasks]
            # Keep them all now, as one job may block the loop before the next one starts.
            lock_keeper.keep(locks)
            for lock in locks:
                job = asyncio.create_task(self._run_task(lock, threads, lock_keeper))
                jobs.add(job)
                job.add_done_callback(jobs.discard)
                job.add_done_callback(lambda _: freed.set())

    async def _run_task(self, lock: Lock, threads: Executor, lock_keeper: LockKeeper) -> None:
        task = lock.task
        step = self._steps[lock.task.topic]
        try:
            result = await step.perform(task, threads, lock.lost)
            lock.in_use = False
            if not task.cancelled:
                await self._report(task, step, result)
            elif isinstance(result, Exception):
                log.warning("A cancelled task raised", execution=task.log_id, exc_info=result)
        except (ReportFailed, InvalidValue) as error:
            log.warning("A task's end was not recorded", execution=task.log_id, cause=str(error))
        except asyncio.CancelledError:
            task.mark_cancelled()  # its thread goes on, and nobody will extend its lock
            raise
        finally:
            lock_keeper.release(lock)

    async def _report(self, task: Task, step: Step, result: Variables | BaseException) -> None:
        if isinstance(result, BaseException):
            await self._fail(task, step, result)
            return
        try:
            await self._send_report(lambda: self._client.complete_task(task, result))
        except InvalidValue as error:
            await self._fail(task, step, error)

    async def _fail(self, task: Task, step: Step, error: BaseException) -> None:
        message = failures.describe(error)
        is_expected = isinstance(error, TaskError | InvalidValue)
        log.warning(
            "A task failed",
            topic=task.topic,
            execution=task.log_id,
            cause=message,
            exc_info=None if is_expected else error,
        )
        permanent = isinstance(error, PermanentError | InvalidValue)
        retries = 0 if permanent else max(step.retries - task.retry_count, 0)
        # Once its own retries are used up, the manifest's come with the manifest's waits.
        wait_ms = step.retry_ms if retries or not step.retries else 0
        send = functools.partial(
            self._client.fail_task,
            task,
            retries=retries,
            retry_timeout_ms=wait_ms,
            permanent=permanent,
            stack="" if isinstance(error, InvalidValue) else failures.stack(error),
        )
        if isinstance(error, TaskError) and error.error is not None:
            value = error.error
            try:
                await self._send_report(lambda: send(message, error=value))
                return
            except (Unencodable, InvalidValue) as problem:
                message = f"The value of its {type(error).__name__} cannot be sent: {problem}"
        await self._send_report(lambda: send(message))

    async def _send_report(self, send: Callable[[], Awaitable[object]]) -> None:
        await send_with_retries(send, self._lock_ms / 1000)  # after that, the lock has run out


def _exporting_spans() -> contextlib.AbstractContextManager[None]:
    """Exports the functions' own spans during a block, if the OTEL_* variables ask for that."""
    try:
        if settings := read_settings():
            return user_spans.exporting(settings)
    except SteleError as error:
        log.warning("This worker exports no spans itself", problem=error.message)
    return contextlib.nullcontext()
