"""Notifications: hints from Redis that something has changed, which spare a process polling."""

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct

from journal.model.keys import Keys
from journal.redis.server import BLOCK_MS, RedisServer


class Notification(Struct):
    """What has changed. It is only a hint, so a lost or repeated one does no harm."""

    work: bool = False
    tasks: bool = False  # for pollers
    timer: bool = False
    catalog: bool = False
    # Executions that this process holds, and whose leases it should poll.
    to_poll: list[str] = msgspec.field(default_factory=list, name="look")


_decode = msgspec.json.Decoder(Notification).decode


class Notifications:
    """Reads a shard's notifications on one blocking connection, and calls the listeners."""

    def __init__(self, server: RedisServer, keys: Keys, holder: str) -> None:
        self._server = server
        self._streams = [keys.notifications, keys.holder_notifications + holder]
        self.listeners: list[Callable[[Notification], None]] = []

    async def run(self) -> None:
        connection = self._server.connection()
        # From the start: a few old hints do no harm, and none is missed while we dial.
        start = {stream.encode(): b"0" for stream in self._streams}
        cursors = dict(start)

        async def read() -> Any:
            if not connection.is_connected:  # another server's entries may have lower ids
                cursors.update(start)
            return await connection.call(
                "XREAD", "BLOCK", BLOCK_MS, "STREAMS", *cursors, *cursors.values()
            )

        while True:
            reply = await self._server.with_retries(read)
            for stream, entries in reply or ():
                cursors[stream] = entries[-1][0]
                for body in {fields[1] for _, fields in entries}:
                    self.announce(_decode(body))

    def announce(self, notification: Notification) -> None:
        """Passes a notification to this process's listeners."""
        for listener in self.listeners:
            listener(notification)
