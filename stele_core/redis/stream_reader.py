"""Serves any number of readers of a shard's streams over two connections.

One connection blocks on `stream-changes`, where each batch names the streams that it changed. So an
idle reader costs Redis nothing, and a new one does not interrupt that read. The other connection
fetches the pages of the readers that were woken, all in one round trip.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from stele_core import streams
from stele_core.redis.address import Address
from stele_core.redis.replication import Command
from stele_core.streams import Page, Position, StreamItem

Execute = Callable[[list[Command]], Awaitable[list[Any]]]

KEPT_CHANGES = 1000  # entries of `stream-changes`
BLOCK_MS = 5000
STALE_SECONDS = 30  # after a longer gap between reads, `stream-changes` may have expired unread
MAX_COMMANDS = 200  # in one round trip

_decode_ids = msgspec.json.Decoder(dict[str, bool]).decode


class StreamReader:
    """Reads the streams of one shard. It keeps nothing for a reader between calls.

    `fetch` and `block` each run commands on a connection of their own, and retry transient faults.
    """

    def __init__(self, address: Address, fetch: Execute, block: Execute) -> None:
        self._address = address
        self._fetch = fetch
        self._block = block
        self._prefix = f"{address.tag}:stream:"
        self._changes = f"{address.tag}:stream-changes"
        self._unsent: dict[Command, list[asyncio.Future[Any]]] = {}
        self._waiting: dict[str, set[asyncio.Future[None]]] = {}
        self._fetcher: asyncio.Task[None] | None = None
        self._watcher: asyncio.Task[None] | None = None

    async def locate(self, id: str, after: str | None) -> Position | None:
        """Returns the position after a cursor, or None if the execution has no stream yet."""
        if after is not None:
            streams.Cursor.parse(after)
        last = await self._ask(("XREVRANGE", self._prefix + id, "+", "-", "COUNT", 1))
        return streams.first_position(id, last[0], after) if last else None

    async def latest(self, id: str, count: int) -> list[StreamItem]:
        """Returns the items among the last entries. The first counts all before it as missed."""
        entries = await self._ask(("XREVRANGE", self._prefix + id, "+", "-", "COUNT", count))
        if not entries:
            return []
        return streams.read_page(streams.first_position(id, entries[0], None), entries[::-1]).items

    async def read(self, position: Position) -> Page:
        """Returns the next items. It is empty only if the reader has had all that there are."""
        key = self._prefix + position.id
        while position.outcome_kind is None:
            start = f"({position.cursor}"
            entries_reply = self._ask(("XRANGE", key, start, "+", "COUNT", position.page_length))
            entries, length = await asyncio.gather(entries_reply, self._ask(("XLEN", key)))
            if not length:
                raise streams.deleted(position.id)
            if not entries:
                break
            page = streams.read_page(position, entries)
            if page.items:
                return page
            position = page.position
        return Page([], position)

    async def wait(self, position: Position) -> Page:
        """Waits for the next items, or for the end. It is safe to cancel."""
        id = position.id
        while True:
            # Registered before the read, so that a change during the read is not lost.
            changed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
            self._waiting.setdefault(id, set()).add(changed)
            try:
                page = await self.read(position)
                position = page.position
                if page.items or position.outcome_kind:
                    return page
                if self._watcher is None:
                    self._watcher = asyncio.create_task(self._watch())
                await changed
            finally:
                changed.cancel()  # which also marks an error that it holds as seen
                self._waiting[id].remove(changed)
                if not self._waiting[id]:
                    del self._waiting[id]

    async def close(self, error: Exception) -> None:
        """Stops reading, and raises `error` in those who still wait."""
        for task in self._fetcher, self._watcher:
            while task and task.cancel():
                await asyncio.wait([task], timeout=0.1)
        self._fetcher = None
        self._watcher = None
        for futures in (*self._unsent.values(), *self._waiting.values()):
            _fail(list(futures), error)
        self._unsent.clear()

    def _ask(self, command: Command) -> asyncio.Future[Any]:
        """Queues a command. Readers that ask the same before it is sent share its reply."""
        reply = asyncio.get_running_loop().create_future()
        self._unsent.setdefault(command, []).append(reply)
        if self._fetcher is None:
            self._fetcher = asyncio.create_task(self._send_unsent())
        return reply

    async def _send_unsent(self) -> None:
        while self._unsent:
            commands = list(self._unsent)[:MAX_COMMANDS]
            askers = [self._unsent.pop(command) for command in commands]
            try:
                replies = await self._fetch(commands)
            except asyncio.CancelledError:
                for command, futures in zip(commands, askers, strict=True):
                    self._unsent.setdefault(command, []).extend(futures)  # for `close` to fail
                raise
            except Exception as error:
                _fail([future for futures in askers for future in futures], error)
                continue
            for futures, reply in zip(askers, replies, strict=True):
                for future in futures:
                    if not future.done():
                        future.set_result(reply)
        self._fetcher = None

    async def _watch(self) -> None:
        try:
            await self._wake_while_waited_for()
        except Exception as error:
            _fail([future for futures in self._waiting.values() for future in futures], error)
        self._watcher = None

    async def _wake_while_waited_for(self) -> None:
        after = b"0"  # old changes do no harm, and none is missed while the connection is made
        while self._waiting:
            generation = self._address.generation
            began = time.time()
            command = "XREAD", "BLOCK", BLOCK_MS, "STREAMS", self._changes, after
            [reply] = await self._block([command])
            entries = reply[0][1] if reply else []
            if generation != self._address.generation:  # another server's ids may be lower
                after = b"0"
            elif entries:
                after = entries[-1][0]
            may_have_missed = (
                generation != self._address.generation
                or len(entries) >= KEPT_CHANGES
                or time.time() - began > STALE_SECONDS
            )
            if may_have_missed:
                ids = set(self._waiting)
            else:
                ids = {id for _, fields in entries for id in _decode_ids(fields[1])}
            for id in ids:
                for changed in self._waiting.get(id, ()):
                    if not changed.done():
                        changed.set_result(None)


def _fail(futures: list[asyncio.Future[Any]], error: Exception) -> None:
    for future in futures:
        if not future.done():
            future.set_exception(error)
