"""Retries, cancels or deletes every execution that matches a filter."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from broker.catalog.registry import Registry
from broker.executions.cancellation import CancellationService
from broker.executions.deletion import DeletionService
from broker.executions.manual_retry import RetryService
from broker.executions.rejection import Rejection
from journal.journal import Journal
from journal.model.execution import ExecutionState
from journal.read.listing import FAILED, OPEN, Filter

CHANGES_AT_ONCE = 32
MAX_REFUSALS = 50  # that a tally keeps

Verb = Literal["retry", "cancel", "delete"]
VERBS: tuple[Verb, ...] = "retry", "cancel", "delete"

Result = tuple[ExecutionState, Rejection | None]  # an execution, and why it was refused, if it was


class Tally(Struct):
    """How many executions a bulk change changed and refused, and why it refused the first."""

    changed: int = 0
    refused: int = 0
    reasons: list[tuple[str, Rejection]] = []

    def add(self, execution: ExecutionState, rejection: Rejection | None) -> None:
        if rejection is None:
            self.changed += 1
            return
        self.refused += 1
        if len(self.reasons) < MAX_REFUSALS:
            self.reasons.append((execution.id, rejection))


@dataclass(frozen=True)
class Action:
    """What to do to each execution."""

    verb: Verb
    from_start: bool = False  # of a retry
    force: bool = False  # of a cancel
    dry_run: bool = False


class BulkChange:
    """An action on the executions that matched a filter at `counted_at`, when the user saw them.

    `wanted` is the filter to count them by.
    """

    def __init__(
        self, journal: Journal, registry: Registry, action: Action, wanted: Filter, counted_at: int
    ) -> None:
        self.wanted = _counted(wanted, action.verb, counted_at)
        self._action = action
        self._counted_at = counted_at
        self._listing = journal.listing
        self._retry_service = RetryService(journal, registry)
        self._cancellation_service = CancellationService(journal, registry)
        self._deletion_service = DeletionService(journal)

    async def results(self) -> AsyncIterator[Result]:
        """Make the change, and yield each result. A deletion is complete once this has ended."""
        batch: list[ExecutionState] = []
        async for execution in self._listing.each(self.wanted):
            if self._was_counted(execution):
                batch.append(execution)
            if len(batch) == CHANGES_AT_ONCE:
                for result in await asyncio.gather(*map(self._attempt, batch)):
                    yield result
                batch = []
        for result in await asyncio.gather(*map(self._attempt, batch)):
            yield result
        if self._action.verb == "delete" and not self._action.dry_run:
            await self._deletion_service.finish()

    async def apply(self) -> Tally:
        """Make the change, and count its results."""
        tally = Tally()
        async for result in self.results():
            tally.add(*result)
        return tally

    def _was_counted(self, execution: ExecutionState) -> bool:
        """Whether it has neither ended nor been retried since the count."""
        if self._action.verb == "delete":  # which refuses the others, to say what it leaves
            return True
        return max(execution.ended or 0, execution.retried or 0) <= self._counted_at

    async def _attempt(self, execution: ExecutionState) -> Result:
        try:
            await self._change(execution.id)
        except Rejection as rejection:
            return execution, rejection
        return execution, None

    async def _change(self, id: str) -> None:
        action = self._action
        if action.verb == "retry":
            await self._retry_service.retry(
                id,
                from_start=action.from_start,
                dry_run=action.dry_run,
                ended_by=self._counted_at,
                revive_cancelled=asks_for_cancelled(self.wanted),
            )
        elif action.verb == "cancel":
            await self._cancellation_service.cancel(id, force=action.force, dry_run=action.dry_run)
        else:
            await self._deletion_service.begin(
                id, dry_run=action.dry_run, ended_by=self._counted_at
            )


def changeable(wanted: Filter, verb: Verb) -> Filter | None:
    """Narrow a filter to what the verb can change, if anything."""
    if verb == "delete":  # an unfinished match stays in, so that its refusal is reported
        return None if wanted.outcomes == (OPEN,) else wanted
    if verb == "cancel":
        may_be_open = wanted.outcomes in ((), (OPEN,)) and not wanted.is_by_end
        return replace(wanted, outcomes=(OPEN,)) if may_be_open else None
    if wanted.outcomes in (("ok",), (OPEN,)):
        return None
    # Retrying after an outage must not run what someone cancelled on purpose.
    return replace(wanted, outcomes=wanted.outcomes or (FAILED,))


def asks_for_cancelled(wanted: Filter) -> bool:
    """Whether a bulk retry of this selection may run what someone had cancelled."""
    return "cancelled" in wanted.outcomes


def _counted(wanted: Filter, verb: Verb, now: int) -> Filter:
    """Return the filter for both the count and the change. It leaves out later executions."""
    if (part := changeable(wanted, verb)) is None:
        message = f"There is nothing to {verb} with that outcome. Choose another, or leave it out."
        if verb == "cancel" and wanted.is_by_end:
            message = "What has ended cannot be cancelled. Leave out the filters on its end."
        raise Rejection("invalid_request", message)
    if part.is_by_end:
        return replace(part, ended_until=_no_later(part.ended_until, now + 1))
    return replace(part, until=_no_later(part.until, now + 1))


def _no_later(time: int | None, latest: int) -> int:
    return latest if time is None else min(time, latest)
