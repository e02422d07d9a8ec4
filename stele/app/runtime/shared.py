"""Serves many attempts at `async def` activities on one event loop."""

import asyncio
import contextlib
import contextvars
import signal
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from stele.app.app import App
from stele.app.context import current_attempt
from stele.app.runtime.attempts import Attempt
from stele.app.runtime.connection import Connection
from stele_core.apps import wire

MAX_THREADS = 256  # for `asyncio.to_thread`, whose default would make attempts wait for each other

T = TypeVar("T")


class SharedServer:
    """Runs each attempt as a task."""

    def __init__(
        self, app: App, connection: Connection, loop: asyncio.AbstractEventLoop, status: wire.Status
    ) -> None:
        self._app = app
        self._connection = connection
        self._loop = loop
        self._status = status
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._started: set[int] = set()
        self._stops: dict[int, wire.Stop] = {}
        self._will_flush = False
        self._is_exiting = False
        signal.signal(wire.INTERRUPT_SIGNAL, self._note_running_attempt)
        loop.set_default_executor(_ContextExecutor(MAX_THREADS))

    def run(self) -> None:
        asyncio.set_event_loop(self._loop)
        self._loop.add_reader(self._connection.descriptor, self._receive)
        while not self._is_exiting:
            # A task that raises one of these stops the loop, and also has it as its exception.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()

    def _receive(self) -> None:
        for message in self._connection.receive():
            if type(message) is wire.Start:
                self._tasks[message.number] = self._loop.create_task(self._run_attempt(message))
            elif type(message) is wire.Stop:
                self._stop(message)
            elif type(message) is wire.Ping:
                self._connection.send(wire.Pong())
            elif type(message) is wire.Exit:
                self._loop.remove_reader(self._connection.descriptor)
                self._exiting = self._loop.create_task(self._exit())

    def _stop(self, stop: wire.Stop) -> None:
        if stop.number in self._tasks:
            self._stops[stop.number] = stop
        # A task that is cancelled before its first step runs no code, so it would send no ending.
        if stop.number in self._started:
            self._tasks[stop.number].cancel()

    async def _exit(self) -> None:
        if self._tasks:  # their `finally` blocks may be running
            await asyncio.wait(self._tasks.values())
        self._is_exiting = True
        self._loop.stop()

    async def _run_attempt(self, start: wire.Start) -> None:
        self._started.add(start.number)
        attempt = Attempt(self._app, start, self._connection.send)
        attempt.enter()
        value = b""
        error: BaseException | None = None
        if start.number not in self._stops:
            try:
                value = await attempt.acall()
            except BaseException as raised:
                error = raised

        self._started.remove(start.number)
        del self._tasks[start.number]
        stop = self._stops.pop(start.number, None)
        if stop is not None:
            ending = attempt.interrupted(error, stop.timed_out)
        elif error is not None:
            ending = attempt.raised(error)
        else:
            ending = attempt.returned(value)
        self._connection.queue(wire.Ended(start.number, ending))
        if not self._will_flush:
            self._will_flush = True
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        self._will_flush = False
        self._connection.flush()

    def _note_running_attempt(self, *_: object) -> None:
        """A signal handler runs in the context of whatever is blocking the loop."""
        attempt = current_attempt.get()
        self._status.write(attempt.start.number if attempt else 0, 0)


class _ContextExecutor(ThreadPoolExecutor):
    """Runs each call in its caller's context, so that its output goes to the right execution."""

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        context = contextvars.copy_context()
        return super().submit(lambda: context.run(fn, *args, **kwargs))
