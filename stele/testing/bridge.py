"""Calls between the test's thread and the engine's."""

import asyncio
import contextlib
import sys
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

from stele.app import internals

T = TypeVar("T")

_DEBUGGERS = "bdb", "debugpy", "pydevd", "_pydevd_bundle"


class EngineBusy(RuntimeError):
    """An engine was called while another of its calls was in progress."""


class Bridge:
    """Runs the engine's event loop on its own thread, and its callbacks on the test's thread.

    The test's thread is whichever one is in `wait`. Between callbacks it runs `test_loop`.
    """

    def __init__(self) -> None:
        self.test_loop = asyncio.new_event_loop()
        self.around_calls: Callable[[], contextlib.AbstractContextManager[None]]
        self.around_calls = contextlib.nullcontext
        self._callbacks: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._call_lock = threading.Lock()
        self._test_thread: int | None = None
        self._is_idle = False  # `test_loop` is running only until the next callback
        started: Future[tuple[asyncio.AbstractEventLoop, asyncio.Event]] = Future()

        async def serve() -> None:
            started.set_result((asyncio.get_running_loop(), stop := asyncio.Event()))
            await stop.wait()

        self._thread = threading.Thread(
            target=asyncio.run, args=[serve()], name="stele.testing", daemon=True
        )
        self._thread.start()
        self._loop, self._stop = started.result()

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine on the engine's thread, and run its callbacks here until it ends."""
        if not self._call_lock.acquire(blocking=False):
            work.close()
            raise EngineBusy(
                "This Engine is in the middle of a call. A mock may use only its `now`."
            )
        self._test_thread = threading.get_ident()
        try:
            with self.around_calls():
                return self._serve_until_done(self.submit(work))
        finally:
            self._test_thread = None
            self._call_lock.release()

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        """Start a coroutine on the engine's thread, from any other."""
        if not self._thread.is_alive():
            work.close()
            raise RuntimeError(
                "This Engine is closed. Use it and its runs inside its `with` block."
            )
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def sleep(self, seconds: float) -> None:
        """Block this thread. If it is in a callback, the other callbacks still run."""
        if threading.get_ident() == self._test_thread:
            self._serve_until_done(self.submit(asyncio.sleep(seconds)))
        else:
            time.sleep(seconds)

    async def on_test_thread(self, callback: Callable[[], T]) -> T:
        """Call a function on the test's thread, where its debugger and connections work."""
        done: Future[T] = Future()

        def run() -> None:
            if done.set_running_or_notify_cancel():
                done.set_result(callback())

        self.post_to_test(run)
        return await asyncio.wrap_future(done)

    def post_to_test(self, callback: Callable[[], None]) -> None:
        self._callbacks.put(callback)
        with contextlib.suppress(RuntimeError):  # the loop is closed
            self.test_loop.call_soon_threadsafe(self._stop_idling)

    def post_to_engine(self, callback: Callable[..., object], *arguments: Any) -> None:
        with contextlib.suppress(RuntimeError):  # the loop is closed
            self._loop.call_soon_threadsafe(callback, *arguments)

    def is_debugging(self) -> bool:
        """Whether a debugger has stopped the test's thread."""
        frame = sys._current_frames().get(self._test_thread or 0)
        while frame is not None:
            package = frame.f_globals.get("__name__", "").partition(".")[0]
            if package in _DEBUGGERS:
                return True
            if frame.f_code is Bridge.wait.__code__:  # a debugger may have launched the test
                break
            frame = frame.f_back
        return False

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()
        loop = self.test_loop
        with outside_running_loop():
            if tasks := asyncio.all_tasks(loop):
                for task in tasks:
                    task.cancel()
                loop.run_until_complete(asyncio.wait(tasks, timeout=1))
            loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()

    def _serve_until_done(self, future: Future[T]) -> T:
        future.add_done_callback(lambda _: self.post_to_test(lambda: None))
        try:
            while not future.done():
                self._idle()
                self._callbacks.get()()
            return future.result()
        finally:
            future.cancel()

    def _idle(self) -> None:
        """Run the test's loop until there is a callback."""
        while self._callbacks.empty() and not self.test_loop.is_running():
            self._is_idle = True
            try:
                with outside_running_loop():
                    self.test_loop.run_forever()
            finally:
                self._is_idle = False

    def _stop_idling(self) -> None:
        if self._is_idle:
            self.test_loop.stop()


@contextlib.contextmanager
def outside_running_loop() -> Iterator[None]:
    """Hide the event loop of an async test during a block, so that another loop can run."""
    loop = internals.running_loop()
    task = loop and asyncio.current_task(loop)
    if task:
        internals.leave_task(task.get_loop(), task)
    internals.set_running_loop(None)
    try:
        yield
    finally:
        internals.set_running_loop(loop)
        if task:
            internals.enter_task(task.get_loop(), task)
