"""The base class of runs. A run is the work that a worker does under one lease."""

import asyncio
from time import monotonic
from typing import Protocol

from msgspec import Raw

from broker.catalog.definitions import Function
from journal.model.events import Outcome
from journal.model.transitions import EndAttempt, Hold, Lease, PollLease, ReleaseLease
from journal.shard import Shard
from sandbox.engine.memory_budget import Claim, OverBudget, current_claim
from sandbox.engine.shortage import is_shortage
from sandbox.process.guests import ProcessLost
from stele_core import ids
from stele_core.errors import SteleError
from stele_core.logs import log
from stele_core.tracing import traceparent
from workers.apps.routing import has_better_worker
from workers.capacity.suspended_handlers import SuspendedHandlers
from workers.context import WorkerContext

MAX_REASON_LENGTH = 2000  # of a hold
SUSPECT_DEATHS = 2  # after this many crashes of its worker, an execution runs in isolation


class RunOwner(Protocol):
    """What a run needs from its worker."""

    runs: dict[str, "BaseRun"]
    suspended_handlers: SuspendedHandlers

    def forget(self, run: "BaseRun") -> None:
        """Removes a run that has ended, and frees its slot."""

    def next_for_slot(self) -> "BaseRun | None":
        """Returns a run that has a slot and has not begun, if any. The caller performs it."""

    def measure(self, function: Function, began: float) -> None:
        """Records that an activity's attempt has ended, having begun at this monotonic time."""

    def decline(self, queue: str) -> None:
        """Leaves the work of a queue, or of a whole function, to other workers for a while."""

    def report_shortage(self, function: str, cause: BaseException) -> None: ...


class BaseRun:
    """One leased execution, and the task that performs it."""

    fetched = 0  # how far into its list of responses it has read
    began = 0.0  # by the monotonic clock
    _task: asyncio.Task[None] | None = None
    _must_poll = False
    _polling: asyncio.Task[None] | None = None

    def __init__(self, lease: Lease, shard: Shard, context: WorkerContext, owner: RunOwner) -> None:
        self.lease = lease
        self.shard = shard
        self.context = context
        self.owner = owner
        self.over = False
        self.isolated = False
        self.claim = Claim(context.sandbox.budget, lease.created.function)

    @property
    def known(self) -> int | None:
        """How many responses it has received, or None if it cannot take any yet."""
        return None

    @property
    def is_waiting(self) -> bool:
        return False

    def begin(self, may_have_expired: bool) -> None:
        """Starts the task. If the lease may have expired, the task first confirms it."""
        self._task = asyncio.create_task(self._run_with_successors(may_have_expired))

    async def perform(self) -> None:
        """Does the execution's work, and then settles or releases the lease."""
        raise NotImplementedError

    def deliver_uncommitted(self, member: str, outcome: Outcome) -> bool:
        """Takes a child's outcome before it is committed. Returns whether it was taken."""
        return False

    def deliver(self, member: str, outcome: Raw, stack: str) -> bool:
        """Takes the response of a child or a delay. Returns whether it was new."""
        return False

    def poll(self) -> None:
        """Asks Redis, in the background, about the lease, a cancellation and new responses."""
        self._must_poll = True
        if self._polling is None:
            self._polling = asyncio.create_task(self._poll_while_needed())

    def hand_back(self) -> None:
        """Stops and releases the lease, so that another worker can go on with no attempt used."""
        self.shard.post(ReleaseLease(id=self.lease.id, token=self.lease.token))
        self.stop()

    def hold(self, app: str, reason: str) -> None:
        """Stops, and holds the execution until a worker of `app` starts. It uses no attempt."""
        lease = self.lease
        self.shard.post(
            Hold(id=lease.id, token=lease.token, app=app, reason=reason[:MAX_REASON_LENGTH])
        )
        self.stop()

    def hold_or_leave(self, function: Function, reason: str, queue: str) -> None:
        """Gives up a Python app's execution. It is held unless another worker may manage it."""
        if has_better_worker(self.context.apps, self.context.registry.catalog, function):
            self.owner.decline(queue)
            self.hand_back()
        else:
            self.hold(function.app, reason)

    def settle(self, step: EndAttempt) -> None:
        """Ends the attempt. A parent in this worker gets the result at once, before the commit."""
        if step.result is not None and (parts := ids.parent_of(step.id)):
            parent = self.owner.runs.get(parts[0])
            if parent and parent.deliver_uncommitted(parts[1], step.result):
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
        """Cancels the task, and writes nothing more."""
        self._end()
        if self._task:
            self._task.cancel()

    async def isolate(self, must_be_alone: bool = False) -> bool:
        """Waits for its turn among this process's suspects. Returns whether it is alone in that.

        A suspect is an execution whose workers have crashed.
        """
        with self.claim.waiting():
            is_alone = await self.context.isolation.enter(must_be_alone)
        self.isolated = True
        return is_alone

    def leave_isolation(self) -> None:
        if self.isolated:
            self.isolated = False
            self.context.isolation.leave()

    def _end(self) -> None:
        if not self.over:
            self.over = True
            self.owner.forget(self)

    async def _poll_while_needed(self) -> None:
        """Polls once at a time, as concurrent polls would fetch the same responses."""
        try:
            while self._must_poll and not self.over:
                self._must_poll = False
                await self._poll_once()
        except SteleError:
            self.stop()
        finally:
            self._polling = None

    async def _poll_once(self) -> None:
        lease = self.lease
        shard = self.shard
        known = self.known
        step = PollLease(id=lease.id, token=lease.token, known=known, fetched=self.fetched)
        verdict = await shard.send(step)
        if self.over:
            return
        if verdict == "lease_lost":
            self.stop()
        elif verdict == "cancelled":  # Redis writes the outcome when the lease is released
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
                self.deliver(response.member, response.outcome, response.stack)

    async def _run_with_successors(self, may_have_expired: bool) -> None:
        """Performs this run, and then those that wait to begin, with no turn of the loop."""
        await self._run_guarded(may_have_expired)
        task = self._task
        self._task = None
        while task and not task.cancelling() and (run := self.owner.next_for_slot()):
            run._task = task
            await run._run_guarded(may_have_expired=False)
            run._task = None

    async def _run_guarded(self, may_have_expired: bool) -> None:
        self.began = monotonic()
        current_claim.set(self.claim)
        traceparent.current.set(self.lease.traceparent)
        try:
            if may_have_expired:
                await self._poll_once()
            if not self.over:
                await self.perform()
        except SteleError as error:
            log.error(error.message, execution=self.lease.id)
            self.owner.decline(self.lease.created.function)
            self.hand_back()
        except Exception as error:
            if isinstance(error, ProcessLost):  # a new process can take it at once
                self.hand_back()
            elif is_shortage(error):
                self._leave_for_shortage(error)
            else:
                # Its lease will expire. That counts as a crash, so a fault that repeats ends it.
                log.exception("A run failed inside Stele", execution=self.lease.id)
        finally:
            self.leave_isolation()
            if self.claim.granted or self.claim.peak:
                self.claim.budget.release(self.claim)
            self._end()

    def _leave_for_shortage(self, cause: Exception) -> None:
        """Releases the lease because the worker lacks a resource, which uses no attempt."""
        function = self.lease.created.function
        self.owner.report_shortage(function, cause)
        if not isinstance(cause, OverBudget):  # the budget says itself when there is room again
            self.owner.decline(function)
        if not self.over:
            self.hand_back()
