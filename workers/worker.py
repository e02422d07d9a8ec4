"""A worker: offers its free room with every batch, renews what it holds, and drains."""

import asyncio
import contextlib
import os
import socket
from collections import Counter
from collections.abc import Sequence
from functools import partial
from time import monotonic

import msgspec

from broker.catalog.settings import Settings
from journal.commit import WAVE
from journal.model.transitions import Heartbeat, Lease, Offer, RenewLeases
from journal.read.queries import WorkerReport
from journal.redis.notifications import Notification
from journal.shard import Shard
from sandbox.engine import resources
from sandbox.engine.memory_budget import default_limit
from stele_core import globs
from stele_core.errors import SteleError
from stele_core.logs import log
from stele_core.tasks import running
from workers.capacity.slots import Slots
from workers.capacity.start_throttle import StartThrottle
from workers.capacity.suspended_handlers import SuspendedHandlers
from workers.capacity.workflow_cache import WorkflowCache
from workers.context import WorkerContext
from workers.runs.activity import ActivityRun
from workers.runs.attempt import Attempt
from workers.runs.handler import HandlerRun
from workers.runs.run import Run
from workers.runs.stub import StubRun
from workers.runs.workflow import WorkflowRun

HEARTBEAT_SECONDS = 1.0
MAX_WAVE_SIZE = 512
RENEWALS_AT_ONCE = 1000
MIN_RUNS = 2  # small ones, which go on even while the memory budget is used up
MIN_INSTANCES = 4
SHORTAGE_LOG_SECONDS = 60.0


class _ShardReceiver:
    """The worker as one shard's `LeaseReceiver`."""

    def __init__(self, worker: "Worker", shard: Shard) -> None:
        self.offer = partial(worker.offer, shard)
        self.take = partial(worker.take, shard)


class Worker:
    def __init__(self, context: WorkerContext, concurrency: int, only: Sequence[str] = ()) -> None:
        self.runs: dict[str, Run] = {}
        self._context, self._journal = context, context.journal
        instances = resources.max_instances()
        concurrency = _affordable(concurrency, instances)
        self._concurrency, self._only = concurrency, list(only)
        self._budget = context.sandbox.budget
        self._idle_size = resources.memory_in_use()
        self._fit_budget()
        self._patterns = [globs.to_lua(glob) for glob in only] or None
        # Half the slots at a time, so that one half runs while the other's results commit.
        self._slots = Slots(min(max(concurrency // 2, WAVE), MAX_WAVE_SIZE))
        self._workflow_cache = WorkflowCache(self._budget, instances * 3 // 4 - concurrency)
        self._budget.evictors.append(self._workflow_cache.evict)
        self._start_throttle = StartThrottle(
            min(concurrency, self._slots.wave), self._request_batches
        )
        self._busy = 0  # slots
        self._spare = 0  # runs that the memory budget had room for, at the last offer
        self.suspended_handlers = SuspendedHandlers(self._budget, instances // 8)
        self._handlers: list[str] = []
        self._lacks: dict[str, list[str]] = {}
        self._beyond_us: list[str] = []  # the queues of those functions
        self._declined: set[str] = set()
        self._shortage_logged: dict[str, float] = {}
        self._reviewed: int | None = None
        self._catalog_changed = asyncio.Event()
        self._draining = self._drained = False
        self._emptied = asyncio.Event()

    async def run(self) -> None:
        await self._context.registry.refresh()
        self._review()
        shards = self._journal.shards
        for shard in shards:
            shard.notifications.listeners.append(partial(self._hear, shard))
        self._context.sandbox.cores.on_freed = self._request_batches
        self._budget.on_freed = self._request_batches
        try:
            with contextlib.ExitStack() as stack:
                for shard in shards:
                    stack.enter_context(shard.leasing_to(_ShardReceiver(self, shard)))
                async with running(*map(self._keep_beating, shards)):
                    await self._follow_catalog()
        finally:
            for run in list(self.runs.values()):
                run.stop()

    async def drain(self, seconds: float, hurry: asyncio.Event | None = None) -> None:
        """Take nothing more, give activities some time, and hand back the rest."""
        self._draining = True
        self._hand_back()
        waits = [asyncio.create_task(e.wait()) for e in (self._emptied, hurry) if e is not None]
        if self.runs:
            await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        for wait in waits:
            wait.cancel()
        self._drained = True
        self._hand_back()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(3):
                # Twice, as a batch that was already in flight may bring leases to hand back.
                for _ in range(2):
                    await asyncio.gather(*(it.send(Heartbeat()) for it in self._journal.shards))

    # For each shard's `LeaseReceiver`.

    def offer(self, shard: Shard) -> Offer:
        if self._draining:
            return Offer()
        skip = [
            *self._beyond_us,
            *self._declined,
            *self._context.sandbox.cores.saturating_functions(),
        ]
        workflows = min(self._workflow_cache.make_room(), self._start_throttle.room)
        spare = self._budget.spare_runs()
        skip += self._budget.refused
        skip += self.suspended_handlers.unwelcome(self._handlers, is_full=not spare)
        if spare < MIN_RUNS:
            spare = max(spare, MIN_RUNS - self._small_runs())
        self._spare = spare
        return Offer(
            self._slots.offer(shard, self._free),
            min(workflows, spare),
            self._patterns,
            skip or None,
        )

    def take(
        self, shard: Shard, leases: list[Lease], to_poll: list[str], may_have_expired: bool
    ) -> None:
        self._poll_runs(to_poll)
        taken = 0  # slots
        for lease in leases:
            if earlier := self.runs.get(lease.id):
                earlier.stop()
            run = self.runs[lease.id] = self._new_run(lease, shard)
            taken += lease.kind in ("activity", "handler")
            run.begin(may_have_expired)
        if self._draining:
            self._hand_back()
        else:
            self._start_throttle.note(taken, self._slots.settle(shard, taken, self._free))
        if shard.revision != self._reviewed:
            self._catalog_changed.set()

    # As the `Owner` of its runs.

    def forget(self, run: Run) -> None:
        del self.runs[run.lease.id]
        if isinstance(run, Attempt):
            self._busy -= 1
            self.suspended_handlers.forget(run)
        else:
            self._workflow_cache.forget(run)
        run.shard.request_batch()
        if self._draining and not self.runs:
            self._emptied.set()

    def decline(self, queue: str) -> None:
        self._declined.add(queue)

    def report_shortage(self, function: str, cause: BaseException) -> None:
        now = monotonic()
        if now > self._shortage_logged.get(function, 0):
            self._shortage_logged[function] = now + SHORTAGE_LOG_SECONDS
            log.warning(
                "This worker has no room for more of a function. Its calls wait, and lose nothing",
                function=function,
                cause=str(cause) or "The system refuses this process more memory.",
            )

    @property
    def _free(self) -> int:
        return min(self._concurrency - self._busy + len(self.suspended_handlers), self._spare)

    def _small_runs(self) -> int:
        """How many runs are going on with no grant of memory."""
        claims = (run.claim for run in self.runs.values())
        return sum(not (claim.granted or claim.is_parked or claim.waits) for claim in claims)

    def _request_batches(self) -> None:
        for shard in self._journal.shards:
            shard.request_batch()

    def _new_run(self, lease: Lease, shard: Shard) -> Run:
        context = self._context
        if lease.kind in ("activity", "handler"):
            self._busy += 1
            return (ActivityRun if lease.kind == "activity" else HandlerRun)(
                lease, shard, context, self
            )
        if lease.kind == "stub":
            return StubRun(lease, shard, context, self)
        run = WorkflowRun(lease, shard, context, self, self._workflow_cache)
        self._workflow_cache.admit(run)
        return run

    def _hand_back(self) -> None:
        for run in list(self.runs.values()):
            if self._drained or not isinstance(run, Attempt):
                run.hand_back()

    def _hear(self, shard: Shard, signal: Notification) -> None:
        self._poll_runs(signal.to_poll)
        if signal.work or signal.catalog:
            shard.request_batch()

    def _poll_runs(self, ids: list[str]) -> None:
        for id in ids:
            if run := self.runs.get(id):
                run.poll()

    async def _keep_beating(self, shard: Shard) -> None:
        while True:
            await self._beat(shard)
            await asyncio.sleep(HEARTBEAT_SECONDS)

    async def _beat(self, shard: Shard) -> None:
        """Renewals go to the front of the queue. They also find whatever a signal failed to say."""
        self._declined.clear()
        self._context.sandbox.trim()
        runs = [run for run in self.runs.values() if run.shard is shard]
        held = [(run.lease.id, run.lease.token, run.known or 0) for run in runs]
        renewals = [
            shard.send(RenewLeases(held[at : at + RENEWALS_AT_ONCE]), first=True)
            for at in range(0, len(held), RENEWALS_AT_ONCE)
        ]
        if not self._drained:
            report = WorkerReport(
                *(socket.gethostname(), os.getpid(), self._concurrency, self._busy),
                *(self._only, self._lacks),
                revision=self._reviewed or 0,
                by_function=Counter(
                    run.lease.created.function for run in self.runs.values() if not run.is_waiting
                ),
            )
            shard.post(Heartbeat(msgspec.json.encode(report).decode()))
        for verdict in await asyncio.gather(*renewals):
            if verdict != "renewed":
                self._poll_runs(verdict.ids)

    async def _follow_catalog(self) -> None:
        while await self._catalog_changed.wait():
            self._catalog_changed.clear()
            await self._context.registry.current()
            self._review()
            for run in list(self.runs.values()):
                if isinstance(run, WorkflowRun) and run.is_outdated():
                    run.hand_back()  # whoever takes it next tries it on the new code
            self._request_batches()

    def _fit_budget(self) -> None:
        """Lower a default budget to what every slot and two workflows could need."""
        # The processes of a Python app are bound by --max-memory instead of `memory_limit`.
        if self._budget.in_children and self._budget.is_default:
            self._budget.limit = default_limit()
        elif self._budget.is_default:
            settings = self._context.registry.catalog.settings
            largest = max(settings.memory_limit, Settings().memory_limit)
            needed = self._idle_size + (self._concurrency + 2) * largest
            self._budget.limit = min(default_limit(), needed)

    def _review(self) -> None:
        catalog = self._context.registry.catalog
        self._reviewed = catalog.revision
        self._fit_budget()
        mine = [f for f in catalog.functions.values() if globs.matches(self._only, f.name)]
        self._handlers = [function.name for function in mine if function.kind == "handler"]
        lacks = self._context.environment.review(mine)
        for name, missing in lacks.items():
            if self._lacks.get(name) != missing:
                log.warning(
                    "This worker leaves a function to others. To run it here, set what it lacks",
                    function=name,
                    lacks=", ".join(missing),
                )
        self._lacks = lacks
        self._beyond_us = [it.queue or it.name for it in mine if it.name in lacks]


def _affordable(concurrency: int, instances: int) -> int:
    """The concurrency that leaves half of the process's sandboxes for workflows and handlers."""
    mend = "Each sandbox reserves 4 GiB of address space. Raise `ulimit -v` or vm.max_map_count"
    if instances < MIN_INSTANCES:
        raise SteleError(
            "no_address_space",
            f"This process has room for {instances} sandboxes, and a worker needs "
            f"{MIN_INSTANCES}. {mend}, and limit memory with --memory-budget.",
        )
    if concurrency > instances // 2:
        log.warning(f"This worker lowers its concurrency. {mend}", concurrency=instances // 2)
    return min(concurrency, instances // 2)
