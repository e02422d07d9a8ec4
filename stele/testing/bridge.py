"""Calls between the test's thread and the engine's."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class Bridge:
    """Runs the engine's event loop on its own thread, and its callbacks on the test's thread."""

    def __init__(self) -> None:
        self._callbacks: SimpleQueue[Callable[[], None]] = SimpleQueue()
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
        """Run a coroutine on the engine's thread, and run its callbacks here until it ends."""
        if self._waiting or not self._thread.is_alive():
            work.close()
            raise RuntimeError(
                "This Engine is in the middle of a call. A mock may use only its `now`."
                if self._waiting
                else "This Engine is closed. Use it and its runs inside its `with` block."
            )
        self._waiting = True
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        future.add_done_callback(lambda _: self._callbacks.put(lambda: None))
        try:
            while not future.done():
                self._callbacks.get()()
            return future.result()
        finally:
            self._waiting = False
            future.cancel()

    async def on_test_thread(self, callback: Callable[[], T]) -> T:
        """Call a function on the test's thread, where its debugger and connections work."""
        done: Future[T] = Future()

        def run() -> None:
            if done.set_running_or_notify_cancel():
                done.set_result(callback())

        self._callbacks.put(run)
        return await asyncio.wrap_future(done)

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()
