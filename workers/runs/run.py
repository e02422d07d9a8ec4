"""What all runs have in common."""

import asyncio
from typing import Protocol

from msgspec import Raw

from journal.model.events import Outcome
from journal.model.transitions import EndAttempt, Lease, PollLease, ReleaseLease
from journal.shard import Shard
from sandbox.engine.memory_budget import Claim, OverBudget, current_claim
from sandbox.engine.shortage import is_shortage
from stele_core import ids
from stele_core.errors import SteleError
from stele_core.logs import log
from workers.capacity.suspended_handlers import SuspendedHandlers
from workers.context import WorkerContext

SUSPECT_DEATHS = 2


class RunOwner(Protocol):
    """The worker, as its runs see it."""

    runs: dict[str, "Run"]
    suspended_handlers: SuspendedHandlers

    def forget(self, run: "Run") -> None: ...

    def decline(self, queue: str) -> None:
        """Leave the work of a queue, or of a whole function, to other workers for a while."""

    def report_shortage(self, function: str, cause: BaseException) -> None: ...


class Run:
    fetched = 0  # how far into its list of responses it has read
    _must_look = False
    _looking: asyncio.Task[None] | None = None

    def __init__(self, lease: Lease, shard: Shard, context: WorkerContext, owner: RunOwner) -> None:
        self.lease = lease
        self.shard = shard
        self.context = context
        self.owner = owner
        self.over = self.isolated = False
        self.claim = Claim(context.sandbox.budget, lease.created.function)

    @property
    def known(self) -> int | None:
        """How many responses it has, once it is ready for more."""
        return None

    @property
    def is_waiting(self) -> bool:
        return False

    def begin(self, doubtful: bool) -> None:
        self._task = asyncio.create_task(self._guarded(doubtful))

    async def perform(self) -> None:
        raise NotImplementedError

    def hear(self, member: str, outcome: Outcome) -> bool:
        """Take a child's outcome ahead of its commit. Returns whether it was taken."""
        return False

    def deliver(self, member: str, outcome: Raw) -> bool:
        """Take a response. Returns whether it was news."""
        return False

    def look(self) -> None:
        """Ask Redis what has changed."""
        self._must_look = True
        if self._looking is None:
            self._looking = asyncio.create_task(self._keep_looking())

    def hand_back(self) -> None:
        """Stop, and let another worker go on with no attempt used."""
        self.shard.post(ReleaseLease(id=self.lease.id, token=self.lease.token))
        self.stop()

    def settle(self, step: EndAttempt) -> None:
        if step.result is not None and (parts := ids.parent_of(step.id)):
            parent = self.owner.runs.get(parts[0])
            if parent and parent.hear(parts[1], step.result):
                step.ahead = parent.lease.token
        if step.result is None or step.result.kind != "ok":
            log.info(  # not the error itself, which is the user's data
                "An execution failed" if step.result else "An attempt failed, and will be retried",
                execution=step.id,
                function=self.lease.created.function,
                attempt=self.lease.attempt,
            )
        self.shard.post(step)
        self._end()

    def stop(self) -> None:
        """Drop everything, and write nothing more."""
        self._end()
        self._task.cancel()

    async def isolate(self) -> None:
        """Wait to be the only suspect that computes in this process."""
        with self.claim.waiting():
            await self.context.isolation.acquire()
        self.isolated = True

    def leave_isolation(self) -> None:
        if self.isolated:
            self.isolated = False
            self.context.isolation.release()

    def _end(self) -> None:
        if not self.over:
            self.over = True
            self.owner.forget(self)

    async def _keep_looking(self) -> None:
        """One look at a time, or each would fetch the same responses."""
        try:
            while self._must_look and not self.over:
                self._must_look = False
                await self._look()
        except SteleError:
            self.stop()
        finally:
            self._looking = None

    async def _look(self) -> None:
        lease, shard, known = self.lease, self.shard, self.known
        step = PollLease(id=lease.id, token=lease.token, known=known, fetched=self.fetched)
        verdict = await shard.send(step)
        if self.over:
            return
        if verdict == "lease_lost":
            self.stop()
        elif verdict == "cancelled":  # Redis supplies the outcome, as the lease goes back
            self.hand_back()
        elif verdict == "current":
            self.fetched = max(self.fetched, known or 0)
        else:
            if verdict == "behind":
                responses = await shard.read.responses(lease.id, self.fetched)
            else:
                responses = verdict
            self.fetched += len(responses)
            for response in responses if not self.over else ():
                self.deliver(response.member, response.outcome)

    async def _guarded(self, doubtful: bool) -> None:
        current_claim.set(self.claim)
        try:
            if doubtful:
                await self._look()
            if not self.over:
                await self.perform()
        except SteleError as error:
            log.error(error.message, execution=self.lease.id)
            self.owner.decline(self.lease.created.function)
            self.hand_back()
        except Exception as error:
            if is_shortage(error):
                self._leave_for_shortage(error)
            else:
                # Its lease will lapse. That counts as a death, so a fault that repeats ends it.
                log.exception("A run failed inside Stele", execution=self.lease.id)
        finally:
            self.leave_isolation()
            if self.claim.granted or self.claim.peak:
                self.claim.budget.release(self.claim)
            self._end()

    def _leave_for_shortage(self, cause: Exception) -> None:
        """The worker lacks something, so the run uses no attempt and counts no death."""
        function = self.lease.created.function
        self.owner.report_shortage(function, cause)
        if not isinstance(cause, OverBudget):  # the budget says itself when there is room again
            self.owner.decline(function)
        if not self.over:
            self.hand_back()
