"""Turns entries of the invocations stream into executions. It keeps nothing of its own."""

import asyncio
import contextlib

from broker.catalog.registry import Registry
from broker.executions import requests
from broker.executions.service import ExecutionService
from broker.maintenance.loops import Maintenance
from broker.schedules.scheduler import Scheduler
from broker.types import offloading
from journal.journal import Journal
from journal.model.transitions import ClaimExpedited, CreateVerdict, Requester
from journal.redis.invocations import Entry
from journal.shard import Shard
from stele_core.tasks import running

RECOVER_SECONDS = 1.0
MAX_IN_HAND = 1024


class Dispatcher:
    """For one shard."""

    def __init__(self, journal: Journal, shard: Shard, registry: Registry) -> None:
        self._journal = journal
        self._shard = shard
        self._registry = registry
        self._execution_service = ExecutionService(journal, registry, shard)
        self._in_hand = asyncio.Semaphore(MAX_IN_HAND)
        self._stopping = False
        self._stopped = asyncio.Event()

    async def run(self) -> None:
        maintenance = Maintenance(self._shard, self._registry)
        loops = [
            maintenance.fire_timers(),
            maintenance.follow_up(),
            maintenance.reclaim(),
            maintenance.tidy(),
            maintenance.purge(),
            self._recover(),
            self._overtake(maintenance.expedited),
            self._read(),
        ]
        if self._shard is self._journal.first:
            loops += [
                maintenance.sweep(self._journal),
                Scheduler(self._journal, self._registry).run(),
            ]
        async with asyncio.TaskGroup() as self._tasks, running(*loops):
            await asyncio.Future()

    async def stop(self) -> None:
        """Finish what has been read, which would otherwise wait to be recovered."""
        self._stopping = True
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._stopped.wait(), 0.2)

    async def _read(self) -> None:
        stream = self._shard.invocations()
        earlier = self._tasks.create_task(self._dispatch([], stream.consumer))
        while not self._stopping:
            await self._shard.memory.wait()
            entries = await stream.read()  # while the entries before these commit
            await earlier
            earlier = self._tasks.create_task(self._dispatch(entries, stream.consumer))
        await earlier
        self._stopped.set()

    async def _overtake(self, expedited: asyncio.Event) -> None:
        """Handle requests about existing executions ahead of a backlog of submits.

        It goes on while Redis is too full for submits, as answers and cancels let work end.
        """
        stream = self._shard.invocations()
        execution_service = ExecutionService(self._journal, self._registry, self._shard)
        while await expedited.wait():
            expedited.clear()
            while (verdict := await self._shard.send(ClaimExpedited(stream.consumer))) != "done":
                entries = [] if verdict == "more" else await stream.fetch(verdict.entries)
                await asyncio.gather(
                    *(execution_service.handle_entry(it, stream.consumer) for it in entries)
                )

    async def _recover(self) -> None:
        stream = self._shard.invocations()
        while True:
            entries, more = await stream.recover()
            # Later actions may be waiting for these, with the desk's lock and every turn in hand.
            execution_service = ExecutionService(self._journal, self._registry, self._shard)
            for entry in await self._submit(entries, stream.consumer):
                self._tasks.create_task(execution_service.handle_entry(entry, stream.consumer))
            if not more:
                await asyncio.sleep(RECOVER_SECONDS)

    async def _dispatch(self, entries: list[Entry], consumer: str) -> None:
        # Actions come after the submits that they may refer to, and can wait on other dispatchers.
        for entry in await self._submit(entries, consumer):
            await self._in_hand.acquire()
            task = self._tasks.create_task(self._execution_service.handle_entry(entry, consumer))
            task.add_done_callback(lambda _: self._in_hand.release())

    async def _submit(self, entries: list[Entry], consumer: str) -> list[Entry]:
        """Nearly every entry is a valid `submit`, and costs no task. Returns the other actions."""
        await self._registry.current()
        sent: list[tuple[Entry, asyncio.Future[CreateVerdict] | None]] = []
        actions = []
        for entry in entries:
            try:
                request = requests.parse(entry[1])
                if request.action == "submit":
                    source = Requester(entry[0].decode(), None, request.reply_to)
                    size = len(request.params or b"")
                    step = await offloading.check(
                        size, self._execution_service.creation, request, source
                    )
                    sent.append((entry, self._shard.send(step)))
                else:
                    actions.append(entry)
            except Exception:  # `handle_entry` meets it again, and reports it
                sent.append((entry, None))
        if verdicts := [verdict for _, verdict in sent if verdict]:
            await asyncio.wait(verdicts[-1:])
        unsettled = [entry for entry, verdict in sent if not _settled(verdict)]
        await asyncio.gather(
            *(self._execution_service.handle_entry(entry, consumer) for entry in unsettled)
        )
        return actions


def _settled(verdict: asyncio.Future[CreateVerdict] | None) -> bool:
    if verdict is None or verdict.exception():
        return False
    return verdict.result() in ("created", "exists", "taken")
