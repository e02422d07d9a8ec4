"""Receives a response's body a little ahead of the guest that reads it."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Literal

READ_AHEAD = 128 << 10

ReadForm = Literal["chunk", "text", "bytes"]


def as_content(body: bytes | bytearray) -> dict[str, object]:
    """A whole body, for a guest. Text crosses into it far more cheaply than bytes do."""
    try:
        return {"text": body.decode()}
    except UnicodeDecodeError:
        return {"binary": body}


class Download:
    """The chunks that have arrived and not been read. While it is full, the server has to wait."""

    def __init__(
        self, hold: Callable[[int], Awaitable[None]], must_hurry: Callable[[], bool]
    ) -> None:
        """`hold` is told how many bytes are unread. `must_hurry` says to go on even when full."""
        self._hold = hold
        self._must_hurry = must_hurry
        self._chunks: deque[bytes] = deque()
        self._wants_all = False
        self._ending: dict[str, object] | None = None
        self._readable = asyncio.Event()
        self._writable = asyncio.Event()
        self.unread = 0

    async def add(self, chunk: bytes) -> None:
        if not chunk:
            return
        await self._hold(self.unread + len(chunk))
        self._chunks.append(chunk)
        self.unread += len(chunk)
        if not self._wants_all:
            self._readable.set()

    async def wait_for_room(self) -> None:
        while self.unread >= READ_AHEAD and not self._wants_all and not self._must_hurry():
            self._writable.clear()
            await self._writable.wait()

    def wake(self) -> None:
        """Makes `wait_for_room` look again."""
        self._writable.set()

    def end(self, failure: dict[str, object] | None = None) -> None:
        self._ending = failure or {}
        self._readable.set()

    async def read(self, form: ReadForm) -> dict[str, object]:
        """Returns the next chunk or all the rest, or why the body failed."""
        whole = form != "chunk"
        self._wants_all = whole
        self.wake()
        while self._ending is None and (whole or not self._chunks):
            self._readable.clear()
            await self._readable.wait()
        if self._ending and (whole or not self._chunks):
            return self._ending
        data = bytearray()
        while self._chunks and (whole or len(data) < READ_AHEAD):
            data += self._chunks.popleft()
        self.unread -= len(data)
        self.wake()
        content = as_content(data) if form == "text" else {"binary": data}
        return content | {"done": self._ending == {} and not self._chunks}
