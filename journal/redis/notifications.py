"""The one blocking reader of a process, for hints that there is something to look at."""

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct

from journal.model.keys import Keys
from journal.redis.server import BLOCK_MS, RedisServer


class Notification(Struct):
    work: bool = False
    tasks: bool = False  # for pollers
    timer: bool = False
    catalog: bool = False
    look: list[str] = []  # executions that this process holds


_decode = msgspec.json.Decoder(Notification).decode


class Notifications:
    def __init__(self, server: RedisServer, keys: Keys, holder: str) -> None:
        self._server = server
        self._streams = [keys.notifications, keys.holder_notifications + holder]
        self.listeners: list[Callable[[Notification], None]] = []

    async def run(self) -> None:
        line = self._server.line()
        # From the start: a few old hints do no harm, and none is missed while we dial.
        start = {stream.encode(): b"0" for stream in self._streams}
        cursors = dict(start)

        async def read() -> Any:
            if not line.is_connected:  # another server's entries may have lower ids
                cursors.update(start)
            return await line.call(
                "XREAD", "BLOCK", BLOCK_MS, "STREAMS", *cursors, *cursors.values()
            )

        while True:
            reply = await self._server.with_retries(read)
            for stream, entries in reply or ():
                cursors[stream] = entries[-1][0]
                for body in {fields[1] for _, fields in entries}:
                    signal = _decode(body)
                    for listener in self.listeners:
                        listener(signal)
