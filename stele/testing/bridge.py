"""Between the test's thread and the engine's, which has an event loop of its own."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class Bridge:
    def __init__(self) -> None:
        self._errands: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._waiting = False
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
        """Have the engine's thread do the work, and meanwhile run its errands."""
        if self._waiting or not self._thread.is_alive():
            work.close()
            raise RuntimeError(
                "This Engine is in the middle of a call. A mock may use only its `now`."
                if self._waiting
                else "This Engine is closed. Use it and its runs inside its `with` block."
            )
        self._waiting = True
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        future.add_done_callback(lambda _: self._errands.put(lambda: None))
        try:
            while not future.done():
                self._errands.get()()
            return future.result()
        finally:
            self._waiting = False
            future.cancel()

    async def on_test_thread(self, errand: Callable[[], T]) -> T:
        """Where a debugger, a database connection or a context variable of the test works."""
        done: Future[T] = Future()

        def run() -> None:
            if done.set_running_or_notify_cancel():
                done.set_result(errand())

        self._errands.put(run)
        return await asyncio.wrap_future(done)

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()
