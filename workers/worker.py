"""A worker, which leases executions from every shard and starts a run for each."""

import asyncio
import contextlib
import os
import socket
from collections import Counter
from collections.abc import Sequence
from functools import partial
from time import monotonic

import msgspec

from journal.commit import FULL_BATCH
from journal.model.reports import WorkerReport
from journal.model.transitions import Heartbeat, Lease, Offer
from journal.redis.notifications import Notification
from journal.shard import Shard
from sandbox.engine import resources
from stele_core import globs
from stele_core.errors import SteleError
from stele_core.logs import log
from stele_core.tasks import running
from workers.capacity.lease_ahead import LeaseAhead
from workers.capacity.limits import fit_budget, limit_concurrency
from workers.capacity.slots import Slots
from workers.capacity.start_throttle import StartThrottle
from workers.capacity.suspended_handlers import SuspendedHandlers
from workers.capacity.workflow_cache import WorkflowCache
from workers.context import WorkerContext
from workers.draining import FLUSH_SECONDS, Drain
from workers.lease_renewal import renew_leases
from workers.runnable_functions import RunnableFunctions
from workers.runs.activity import ActivityRun
from workers.runs.attempt import Attempt
from workers.runs.handler import HandlerRun
from workers.runs.run import BaseRun
from workers.runs.starter import AttemptStarter
from workers.runs.stub import StubRun
from workers.runs.workflow import WorkflowRun

HEARTBEAT_SECONDS = 1.0
MAX_WAVE_SIZE = 512
MIN_RUNS = 2  # small runs that are allowed even while the memory budget is used up
SHORTAGE_LOG_SECONDS = 60.0


class _ShardReceiver:
    """The worker as one shard's `LeaseReceiver`."""

    def __init__(self, worker: "EngineWorker", shard: Shard) -> None:
        self.offer = partial(worker.offer, shard)
        self.take = partial(worker.take, shard)


class EngineWorker:
    """Offers its free capacity with each batch, and owns the runs of the leases that return."""

    def __init__(self, context: WorkerContext, concurrency: int, only: Sequence[str] = ()) -> None:
        self.runs: dict[str, BaseRun] = {}
        self._context = context
        self._journal = context.journal
        instances = resources.max_instances()
        concurrency = limit_concurrency(concurrency, instances)
        self._concurrency = concurrency
        self._functions = RunnableFunctions(context, only)
        self._budget = context.sandbox.budget
        self._idle_size = resources.memory_in_use()
        self._fit_budget()
        self._patterns = [globs.to_lua(glob) for glob in only] or None
        # Half the slots at a time, so that one half runs while the other's results commit.
        self._slots = Slots(min(max(concurrency // 2, FULL_BATCH), MAX_WAVE_SIZE))
        self._workflow_cache = WorkflowCache(self._budget, instances * 3 // 4 - concurrency)
        self._budget.evictors.append(self._workflow_cache.evict)
        self._start_throttle = StartThrottle(
            min(concurrency, self._slots.wave), self._request_batches
        )
        self._busy_slots = 0
        self._slow_runs: set[BaseRun] = set()  # those in a slot whose function is not quick
        self._ahead = LeaseAhead(self._has_usable_slot)
        self._starter = AttemptStarter()
        self.measure = self._ahead.measure
        self._offers: dict[Shard, Offer] = {}  # of the batches in flight
        self._spare_runs = 0  # runs that the memory budget had room for, at the last offer
        self.suspended_handlers = SuspendedHandlers(self._budget, instances // 8)
        self._apps: dict[str, bool] | None = None  # as in its offers
        self._declined: set[str] = set()  # queues to skip until the next heartbeat
        self._next_shortage_log: dict[str, float] = {}  # monotonic time, by function
        self._catalog_changed = asyncio.Event()
        self._drain = Drain(self.runs, self._journal.shards)

    async def run(self) -> None:
        self._apps = dict.fromkeys(self._context.apps.by_name, True) or None
        await self._context.registry.refresh()
        self._apply_catalog()
        shards = self._journal.shards
        for shard in shards:
            shard.notifications.listeners.append(partial(self._on_notification, shard))
        self._context.sandbox.cores.on_freed = self._request_batches
        self._budget.on_freed = self._request_batches
        try:
            with contextlib.ExitStack() as stack:
                for shard in shards:
                    stack.enter_context(shard.leasing_to(_ShardReceiver(self, shard)))
                async with running(
                    *map(self._send_heartbeats, shards), self._context.apps.follow()
                ):
                    await self._follow_catalog()
        finally:
            for run in list(self.runs.values()):
                run.stop()

    async def drain(self, seconds: float, hurry: asyncio.Event | None = None) -> None:
        """Take no more work, give attempts `seconds` to finish, and hand back the rest."""
        await asyncio.gather(self._drain.run(seconds, hurry), self._withdraw_apps())

    # For each shard's `LeaseReceiver`.

    def offer(self, shard: Shard) -> Offer:
        """Say how much work, and of which functions, a shard's next batch may lease."""
        if self._drain.has_begun:
            return Offer()
        skip = [
            *self._functions.unrunnable_queues,
            *self._declined,
            *self._context.sandbox.cores.saturating_functions(),
        ]
        workflows = min(self._workflow_cache.make_room(), self._start_throttle.room)
        spare = self._budget.spare_runs()
        skip += self._budget.refused
        skip += self.suspended_handlers.handlers_to_skip(
            self._functions.handlers, is_full=not spare
        )
        if spare < MIN_RUNS:
            spare = max(spare, MIN_RUNS - self._small_runs())
        self._spare_runs = spare
        slots = self._slots.offer(shard, self._free_slots)
        offer = Offer(slots, min(workflows, spare), self._patterns, skip or None, self._apps)
        if spare >= self._concurrency:
            offer.ahead = self._ahead.room(slots, self._busy_slots) // len(self._journal.shards)
            offer.quick = self._ahead.quick if offer.ahead else None
        self._offers[shard] = offer
        return offer

    def take(
        self, shard: Shard, leases: list[Lease], to_poll: list[str], may_have_expired: bool
    ) -> None:
        """Start a run for each lease that a batch brought."""
        self._poll_runs(to_poll)
        offer = self._offers.pop(shard, None) or Offer()
        attempts = 0
        for lease in leases:
            if earlier := self.runs.get(lease.id):
                earlier.stop()
            run = self._new_run(lease, shard)
            self.runs[lease.id] = run
            if not isinstance(run, Attempt):
                run.begin(may_have_expired)
                continue
            attempts += 1
            if attempts <= offer.activity:
                self._occupy_slot(run)
                if may_have_expired:
                    run.begin(may_have_expired)
                else:
                    self._starter.add(run)
                continue
            self._ahead.add(run)
            if may_have_expired:
                run.hand_back()
        if self._drain.has_begun:
            self._drain.hand_back_runs()
        else:
            filled = self._slots.settle(shard, attempts, self._free_slots)
            self._start_throttle.note(attempts, filled, offer.ahead)
        while waiting := self._fill_slot():
            self._starter.add(waiting)
        self._starter.begin()
        if shard.revision != self._functions.revision:
            self._catalog_changed.set()

    # As the `RunOwner` of its runs.

    def forget(self, run: BaseRun) -> None:
        del self.runs[run.lease.id]
        if not isinstance(run, Attempt):
            self._workflow_cache.forget(run)
        elif run in self._ahead.waiting:
            del self._ahead.waiting[run]
        else:
            self._busy_slots -= 1
            self._slow_runs.discard(run)
            self.suspended_handlers.forget(run)
        run.shard.request_batch()
        if self._drain.has_begun and not self.runs:
            self._drain.emptied.set()

    def next_for_slot(self) -> BaseRun | None:
        return self._starter.pop() or self._fill_slot()

    def decline(self, queue: str) -> None:
        self._declined.add(queue)

    def report_shortage(self, function: str, cause: BaseException) -> None:
        now = monotonic()
        if now > self._next_shortage_log.get(function, 0):
            self._next_shortage_log[function] = now + SHORTAGE_LOG_SECONDS
            log.warning(
                "This worker has no room for more of a function. Its calls wait, and lose nothing",
                function=function,
                cause=str(cause) or "The system refuses this process more memory.",
            )

    @property
    def _free_slots(self) -> int:
        return min(self._empty_slots - len(self._ahead.waiting), self._spare_runs)

    @property
    def _empty_slots(self) -> int:
        return self._concurrency - self._busy_slots + len(self.suspended_handlers)

    def _has_usable_slot(self) -> bool:
        return len(self._slow_runs) < self._concurrency + len(self.suspended_handlers)

    def _fill_slot(self) -> BaseRun | None:
        """Give an empty slot to a run that was leased ahead, and return that run."""
        waiting = self._ahead.waiting
        if not (waiting and self._slots.unreserved(self._empty_slots)):
            return None
        run, _ = waiting.popitem(last=False)
        self._occupy_slot(run)
        return run

    def _occupy_slot(self, run: BaseRun) -> None:
        self._busy_slots += 1
        if run.lease.created.function not in self._ahead.quick:
            self._slow_runs.add(run)

    def _small_runs(self) -> int:
        """Count the active runs that have no grant from the memory budget."""
        claims = (run.claim for run in self.runs.values())
        return sum(not (claim.granted or claim.is_parked or claim.waits) for claim in claims)

    def _request_batches(self) -> None:
        for shard in self._journal.shards:
            shard.request_batch()

    def _new_run(self, lease: Lease, shard: Shard) -> BaseRun:
        context = self._context
        if lease.kind == "activity":
            return ActivityRun(lease, shard, context, self)
        if lease.kind == "handler":
            return HandlerRun(lease, shard, context, self)
        if lease.kind == "stub":
            return StubRun(lease, shard, context, self)
        run = WorkflowRun(lease, shard, context, self, self._workflow_cache)
        self._workflow_cache.admit(run)
        return run

    def _on_notification(self, shard: Shard, notification: Notification) -> None:
        self._poll_runs(notification.to_poll)
        if notification.work or notification.catalog:
            shard.request_batch()

    def _poll_runs(self, ids: list[str]) -> None:
        for id in ids:
            if run := self.runs.get(id):
                run.poll()

    async def _send_heartbeats(self, shard: Shard) -> None:
        while True:
            await self._heartbeat(shard)
            await asyncio.sleep(HEARTBEAT_SECONDS)

    async def _heartbeat(self, shard: Shard) -> None:
        """Report this worker's state to a shard, and renew its leases there."""
        self._declined.clear()
        self._context.sandbox.trim()
        if not self._drain.is_over:
            shard.post(self._report())
        self._poll_runs(await renew_leases(shard, self.runs.values()))

    def _report(self) -> Heartbeat:
        report = WorkerReport(
            socket.gethostname(),
            os.getpid(),
            self._concurrency,
            self._busy_slots,
            self._functions.only,
            self._functions.missing_variables,
            revision=self._functions.revision or 0,
            by_function=Counter(
                run.lease.created.function for run in self.runs.values() if not run.is_waiting
            ),
            apps={} if self._drain.has_begun else self._context.apps.versions(),
        )
        return Heartbeat(msgspec.json.encode(report).decode())

    async def _withdraw_apps(self) -> None:
        """Let other versions take over at once. If this fails, they do so a few seconds later."""
        if not self._context.apps.by_name:
            return
        with contextlib.suppress(TimeoutError, SteleError):
            async with asyncio.timeout(FLUSH_SECONDS):
                report = Heartbeat() if self._drain.is_over else self._report()
                await asyncio.gather(*(shard.send(report) for shard in self._journal.shards))
                await self._context.apps.withdraw()

    async def _follow_catalog(self) -> None:
        """Apply each new catalog, and hand back the workflows whose code it replaces."""
        while await self._catalog_changed.wait():
            self._catalog_changed.clear()
            await self._context.registry.current()
            self._apply_catalog()
            for run in list(self.runs.values()):
                if isinstance(run, WorkflowRun) and run.is_outdated():
                    run.hand_back()  # whoever takes it next tries it on the new code
            self._request_batches()

    def _fit_budget(self) -> None:
        settings = self._context.registry.catalog.settings
        fit_budget(self._budget, settings, self._concurrency, self._idle_size)

    def _apply_catalog(self) -> None:
        self._fit_budget()
        self._functions.update()
