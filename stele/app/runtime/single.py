"""Serves one attempt at a time, on the main thread, where a signal can interrupt it."""

import asyncio
import contextvars
import os
import signal
import threading
from time import perf_counter

from stele.app import context
from stele.app.app import App
from stele.app.runtime import output
from stele.app.runtime.attempts import Attempt
from stele.app.runtime.connection import Connection
from stele_core.apps import wire

STOP_MESSAGE_SECONDS = 0.5


class Interrupted(BaseException):
    """Raised in a `def` activity that has timed out or was cancelled."""


class SingleServer:
    """Runs the batches that the worker sends."""

    def __init__(
        self, app: App, connection: Connection, loop: asyncio.AbstractEventLoop, tickets: int
    ) -> None:
        self._app = app
        self._connection = connection
        self._loop = loop
        self._tickets = tickets
        self._is_signalled = False
        self._may_raise = False  # the activity's code is running, and has not been interrupted
        self._task: asyncio.Task[bytes] | None = None  # for an async activity
        signal.signal(wire.INTERRUPT_SIGNAL, self._on_signal)

    def run(self) -> None:
        while True:
            message = self._connection.next()
            if type(message) is wire.Batch:
                self._run_batch(message.starts)
            elif type(message) is wire.Exit:
                return

    def _run_batch(self, starts: list[wire.Start]) -> None:
        for start in starts:
            began = perf_counter()
            ending = contextvars.copy_context().run(self._run_attempt, start)
            ended = wire.Ended(start.number, ending, perf_counter() - began)
            # Once the worker has heard of this one, the pipe may hold the next batch's tickets.
            goes_on = start is not starts[-1] and self._take_ticket()
            self._connection.send(ended)
            if not goes_on:
                return

    def _take_ticket(self) -> bool:
        try:
            return bool(os.read(self._tickets, 1))
        except BlockingIOError:
            return False

    def _run_attempt(self, start: wire.Start) -> wire.Ending:
        attempt = Attempt(self._app, start, self._send)
        attempt.enter()
        context.process_wide = attempt
        output.process_wide = attempt.output
        try:
            try:
                self._allow_interruption()
                value = self._call(attempt)
            finally:
                self._may_raise = False
        except BaseException as error:
            if self._is_signalled:
                return attempt.interrupted(error, self._has_timed_out())
            return attempt.raised(error)
        else:
            if self._is_signalled:
                return attempt.interrupted(None, self._has_timed_out())
            return attempt.returned(value)
        finally:
            context.process_wide = None
            output.process_wide = None

    def _call(self, attempt: Attempt) -> bytes:
        if not self._app.functions[attempt.start.function].is_async:
            return attempt.call(self._loop)
        self._task = self._loop.create_task(attempt.acall())
        try:
            return self._loop.run_until_complete(self._task)
        finally:
            self._task = None

    def _send(self, notice: wire.Notice) -> None:
        """An exception in the middle of a write would leave half a message, so it waits."""
        if not self._may_raise or threading.current_thread() is not threading.main_thread():
            self._connection.send(notice)
            return
        self._may_raise = False
        self._connection.send(notice)
        self._allow_interruption()

    def _on_signal(self, *_: object) -> None:
        self._is_signalled = True
        if self._may_raise:
            self._interrupt()

    def _allow_interruption(self) -> None:
        self._may_raise = True
        if self._is_signalled:
            self._interrupt()

    def _interrupt(self) -> None:
        self._may_raise = False
        if self._task is None:
            raise Interrupted("The attempt timed out or was cancelled.")
        self._loop.call_soon_threadsafe(self._task.cancel)

    def _has_timed_out(self) -> bool:
        """The worker sends a message along with its signal, which says why."""
        if not self._connection.has_message(STOP_MESSAGE_SECONDS):
            return False
        message = self._connection.next()
        return type(message) is wire.Stop and message.timed_out
