"""Fires cron ticks. Every dispatcher tries, and Redis lets each tick start one execution."""

import asyncio
import functools
import importlib
import itertools
from time import monotonic
from typing import TYPE_CHECKING

from broker.catalog.catalog import Catalog
from broker.catalog.definitions import CronSchedule
from broker.catalog.registry import Registry
from broker.executions.admission import admit
from broker.executions.rejection import Rejection
from journal.journal import Journal
from journal.model.reports import ScheduleProgress
from journal.model.transitions import FireTick, NextTick, PublishCatalog
from journal.shard import Shard
from stele_core.cron.cron import ONCE, Calendar, Dialect
from stele_core.logs import log
from stele_core.text import moment

if TYPE_CHECKING:
    from journal.redis.cron_ticks import PendingTick, TickStore

RECONCILE_SECONDS = 30.0
MAX_COUNTED = 10_000  # missed ticks, in one outage


class Scheduler:
    """Once a second, starts an execution for each schedule that is due."""

    def __init__(self, journal: Journal, registry: Registry) -> None:
        self._shard = journal.first
        self._registry = registry
        self._store: TickStore | None = None
        self._reconciled = (-1, 0.0)  # the catalog's revision, and when
        self._are_ticks_corrected = False

    async def run(self) -> None:
        try:
            while True:
                await self._shard.memory.wait()
                now = self._shard.now()
                await self.fire(now - now % 1000 + 1000)
        finally:
            if self._store:
                self._store.close()

    async def fire(self, second: int, *, again: bool = False) -> None:
        """Prepare the ticks that are due by `second`, wait until then, and fire them."""
        catalog = await self._registry.current()
        if not catalog.schedules and self._store is None:
            return await self._sleep_until(second)
        store = self._store or await self._open_store()
        while not self._are_ticks_corrected:
            self._are_ticks_corrected = await self._correct_ticks(catalog)
            catalog = await self._registry.refresh()
        revision, at = self._reconciled
        if revision != catalog.revision or monotonic() - at > RECONCILE_SECONDS:
            await self._reconcile(store, catalog)

        due_ticks = await store.due_by(second)
        steps = []
        if due_ticks:
            steps = await asyncio.to_thread(_steps, self._shard, catalog, due_ticks, second)
        if not again:  # if a second try could expire too, a slow dispatcher would never fire
            for step in steps:
                step.expires = step.next
        await self._sleep_until(second)
        verdicts = await asyncio.gather(*(self._shard.send(step) for step in steps))
        fired = [verdict for verdict in verdicts if verdict != "stale"]
        if len(fired) < len(steps):
            return await self.fire(max(second, self._shard.now() // 1000 * 1000), again=True)
        nexts = [(step.name, tick.next) for step, tick in zip(steps, fired, strict=True)]
        if due_ticks:
            await store.replace(
                due_ticks, [self._pending_tick(name, due) for name, due in nexts if due]
            )
        return None

    async def _open_store(self) -> "TickStore":
        """Import rq-scheduler, which is slow, only once there is a schedule and on a thread."""
        module = await asyncio.to_thread(importlib.import_module, "journal.redis.cron_ticks")
        self._pending_tick: type[PendingTick] = module.PendingTick
        self._store = self._shard.ticks()
        return self._store

    async def _correct_ticks(self, catalog: Catalog) -> bool:
        """Correct the coming ticks that were worked out by another release or other zone rules.

        Returns False if the catalog changed meanwhile.
        """
        progress = await self._shard.read.progress()
        now = await self._shard.read.time()
        starts = await asyncio.to_thread(_corrections, catalog, progress, now)
        if not starts:
            return True
        verdict = await self._shard.send(PublishCatalog(catalog.revision, starts=starts))
        return verdict != "stale"

    async def _reconcile(self, store: "TickStore", catalog: Catalog) -> None:
        """Make the store of pending ticks agree with the active schedules' progress."""
        progress = await self._shard.read.progress()
        active = [name for name, schedule in catalog.schedules.items() if schedule.is_active]
        dues = {name: progress[name].next for name in active if name in progress}
        await store.reconcile([self._pending_tick(name, due) for name, due in dues.items() if due])
        self._reconciled = catalog.revision, monotonic()

    async def _sleep_until(self, time: int) -> None:
        # In short sleeps, as our idea of Redis's time may be corrected meanwhile.
        while (left := time - self._shard.now()) > 0:
            await asyncio.sleep(min(left / 1000, 1))


def _corrections(
    catalog: Catalog, progress: dict[str, ScheduleProgress], now: int
) -> dict[str, NextTick]:
    """Return the next tick of each schedule whose stored one is wrong."""
    starts = {}
    for name, schedule in catalog.schedules.items():
        if schedule.problem:
            log.warning(
                "A schedule is invalid and cannot tick", schedule=name, cause=schedule.problem
            )
        stored = progress.get(name, ScheduleProgress()).next
        if schedule.is_active and schedule.cron != ONCE and stored and stored > now:
            due = next(schedule.calendar.after(now), None)
            if due != stored:
                starts[name] = NextTick(due, False)
    return starts


def _steps(
    shard: Shard, catalog: Catalog, due_ticks: list["PendingTick"], now: int
) -> list[FireTick]:
    schedules = [(catalog.schedules.get(name), due) for name, due in due_ticks]
    return [
        _step(shard, catalog, schedule, due, now)
        for schedule, due in schedules
        if schedule and schedule.is_active
    ]


def _step(shard: Shard, catalog: Catalog, schedule: CronSchedule, due: int, now: int) -> FireTick:
    missed, following = _catch_up(schedule.cron, schedule.dialect, schedule.timezone, due, now)
    step = FireTick(schedule.name, due, catalog.revision, following, missed, schedule.overlap)
    id = shard.new_id(f"{schedule.name}@{moment(due).replace('.000', '')}")
    try:
        function = catalog.find(schedule.function)
        step.new = admit(catalog, function, id, schedule.arguments, start_at=due, missed=missed)
    except Rejection as rejection:
        step.problem = rejection.message
        log.warning("A tick starts nothing", schedule=schedule.name, cause=rejection.message)
    return step


@functools.lru_cache(4096)
def _catch_up(cron: str, dialect: Dialect, zone: str, due: int, now: int) -> tuple[int, int | None]:
    """Count the ticks that were missed after `due`, and find the first one after now."""
    if cron == ONCE:
        return 0, None
    calendar = Calendar(cron, dialect, zone)
    for missed, tick in enumerate(itertools.islice(calendar.after(due), MAX_COUNTED)):
        if tick > now:
            return missed, tick
    following = next(calendar.after(now), None)
    return (MAX_COUNTED if following else 0), following
