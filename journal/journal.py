"""One process's handle on one engine."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Coroutine
from typing import TYPE_CHECKING, Any

from journal import durability
from journal.commit import Committer
from journal.connection import Server
from journal.errors import NewerFormat, SteleError
from journal.invocations import Invocations
from journal.keys import DEFAULT_TAG, FORMAT, Keys
from journal.queries import Queries
from journal.room import Room
from journal.signals import Signals

if TYPE_CHECKING:
    from journal.ticks import Ticks


class Journal(Committer):
    """Writes go through `send`, and reads through `read`."""

    durability: durability.Durability

    def __init__(self, server: Server, keys: Keys) -> None:
        super().__init__(server, keys)
        self.server = server
        self.read = Queries(server, keys)
        self.room = Room(server, keys)
        self.signals = Signals(server, keys, self.holder)

    def invocations(self) -> Invocations:
        return Invocations(self.server, self._keys)

    def ticks(self) -> "Ticks":
        from journal.ticks import Ticks

        return Ticks(self.server, self._keys)

    async def _forget_answers(self) -> None:
        """The stored reply to our last batch would otherwise stay for a day."""
        self.server.patient = False
        if self._number:
            with contextlib.suppress(SteleError, TimeoutError):
                async with asyncio.timeout(1):
                    await self.server.query(lambda r: r.delete(self._keys.batch + self.holder))


@contextlib.asynccontextmanager
async def open_journal(url: str, tag: str = DEFAULT_TAG) -> AsyncIterator[Journal]:
    server = Server(url)
    try:
        journal = Journal(server, Keys(tag))
        journal.durability = await durability.inspect(server)
        if (stored := await journal.read.format() or FORMAT) > FORMAT:
            raise NewerFormat(str(stored), FORMAT)
        try:
            async with running(journal.run()):
                yield journal
        finally:
            await journal._forget_answers()
    finally:
        await server.close()


@contextlib.asynccontextmanager
async def running(*loops: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Keep some loops running during a block. One that dies ends the block with its error."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(loop) for loop in loops]
            try:
                yield
            finally:
                await _stop(tasks)
    except BaseExceptionGroup as errors:
        raise errors.exceptions[0] from errors.exceptions[0].__cause__


async def _stop(tasks: list[asyncio.Task[None]]) -> None:
    # redis-py can swallow a cancellation that meets one of its timeouts, so insist.
    while tasks := [task for task in tasks if task.cancel()]:
        await asyncio.wait(tasks, timeout=0.1)
