"""What all runs have in common."""

import asyncio
from typing import Protocol

import structlog

from journal import ids
from journal.errors import SteleError
from journal.events import Outcome
from journal.transitions import Lease, Look, Release, Settle, Verdict
from workers.workshop import Workshop

SUSPECT_DEATHS = 2

log = structlog.get_logger()


class Owner(Protocol):
    """The worker, as its runs see it."""

    runs: dict[str, "Run"]

    def forget(self, run: "Run") -> None: ...

    def lend_slot(self, run: "Run", lent: bool) -> None:
        """Let other work use a run's slot while it waits for a child, or take it back."""

    def decline(self, function: str) -> None:
        """Leave this function's work to other workers for a while."""


class Run:
    def __init__(self, lease: Lease, shop: Workshop, owner: Owner) -> None:
        self.lease, self.shop, self.owner = lease, shop, owner
        self.over = self.isolated = False

    @property
    def known(self) -> int:
        """How many responses it has."""
        return 0

    def begin(self, doubtful: bool) -> None:
        self._task = asyncio.create_task(self._guarded(doubtful))

    async def perform(self) -> None:
        raise NotImplementedError

    def hear(self, member: str, outcome: Outcome) -> bool:
        """Take a child's outcome ahead of its commit. Returns whether it was taken."""
        return False

    def look(self) -> None:
        """Ask Redis what has changed."""
        step = self._look_step()
        self.shop.journal.send(step).add_done_callback(lambda sent: self._looked(step, sent))

    def hand_back(self) -> None:
        """Stop, and let another worker go on with no attempt used."""
        self.shop.journal.post(Release(id=self.lease.id, token=self.lease.token))
        self.stop()

    def settle(self, step: Settle) -> None:
        if step.result is not None and (parts := ids.parent_of(step.id)):
            parent = self.owner.runs.get(parts[0])
            if parent and parent.hear(parts[1], step.result):
                step.ahead = parent.lease.token
        self.shop.journal.post(step)
        self._end()

    def stop(self) -> None:
        """Drop everything, and write nothing more."""
        self._end()
        self._task.cancel()

    async def isolate(self) -> None:
        """Wait to be the only suspect that computes in this process."""
        await self.shop.isolation.acquire()
        self.isolated = True

    def leave_isolation(self) -> None:
        if self.isolated:
            self.isolated = False
            self.shop.isolation.release()

    def _end(self) -> None:
        if not self.over:
            self.over = True
            self.owner.forget(self)

    def _look_step(self) -> Look:
        return Look(id=self.lease.id, token=self.lease.token)

    def _looked(self, step: Look, sent: asyncio.Future[Verdict]) -> None:
        if sent.exception() or sent.result() == "lease_lost":
            self.stop()
        elif not self.over:
            self._changed(step, sent.result())

    def _changed(self, step: Look, verdict: Verdict) -> None:
        if verdict == "cancelled":  # Redis supplies the outcome, as the lease goes back
            self.hand_back()

    async def _guarded(self, doubtful: bool) -> None:
        try:
            if not doubtful or await self.shop.journal.send(self._look_step()) != "lease_lost":
                await self.perform()
        except SteleError as error:
            log.error(error.message, execution=self.lease.id)
            self.owner.decline(self.lease.created.function)
            self.hand_back()
        except Exception:
            # Its lease will lapse. That counts as a death, so a fault that repeats ends it.
            log.exception("A run failed inside Stele", execution=self.lease.id)
        finally:
            self.leave_isolation()
            self._end()
