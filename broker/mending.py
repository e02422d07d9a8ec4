"""Retrying failed executions, and retrying or cancelling many at once."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable

from msgspec.structs import replace

from broker import rewinding
from broker.admission import from_arguments
from broker.catalog import Registry
from broker.desk import Desk, find, refusal
from broker.rejection import Rejection
from broker.requests import Request
from broker.wording import quote
from journal import ids
from journal.events import Finished, Submitted
from journal.journal import Journal
from journal.listing import FAILED, OPEN, Filter
from journal.queries import Execution, History
from journal.transitions import Resend, Retry, Source

_FROM_START = "`stele execution retry --from-start` runs a fresh copy."
_AT_ONCE = 32


class Mender:
    def __init__(self, journal: Journal, registry: Registry) -> None:
        self._journal, self._registry, self._read = journal, registry, journal.read
        self._desk = Desk(journal, registry)

    async def retry(self, id: str, *, from_start: bool = False, dry_run: bool = False) -> str:
        """Returns the id that will run. A dry run refuses the same things, and changes nothing."""
        while True:
            x = await self._failed(id)
            if from_start:
                return await self._copy(x, dry_run)
            history = await self._read.history(id)
            if isinstance(history.events[-1], Finished):
                await self._check_tree(x, history)
                step = Retry(id, len(history.events))
                verdict = "reopened" if dry_run else await self._journal.of(id).send(step)
                if verdict == "reopened":
                    return id
                if verdict == "unknown":
                    raise refusal(verdict, id)

    async def cancel(self, id: str, *, force: bool = False, dry_run: bool = False) -> bool:
        """False if it was already cancelled. A dry run judges as cancelling.lua does."""
        if not dry_run:
            return await self._desk.cancel(id, Source(), force) == "cancelled"
        if ids.find_delay(id):
            raise Rejection("invalid_request", "A delay has no dry run. Leave out --dry-run.")
        x = await find(self._read, id)
        if x.state == "finished" and x.outcome != "cancelled":
            raise refusal("finished", id)
        if x.state == "finished" or x.cancel == "force" or (x.cancel and not force):
            return False
        asks = x.kind == "workflow" and not force
        if asks and not (await self._registry.function(x.name, x.version)).on_cancel:
            raise refusal("not_cancellable", id)
        return True

    async def resend(self, shard: int, entry: str) -> None:
        """Put a rejected entry back on its invocations stream."""
        verdict = await self._journal.shards[shard].send(Resend(entry))
        if verdict == "unknown":
            message = "That entry has already been sent again, or its retention has passed."
            raise Rejection("unknown_execution", message)
        if verdict == "empty":
            raise Rejection("invalid_request", "That entry was trimmed before it could be kept.")

    async def each(
        self,
        wanted: Filter,
        change: Callable[[str], Awaitable[object]],
        counted_at: int,
    ) -> AsyncIterator[tuple[Execution, Rejection | None]]:
        """Change every execution that matches. One that is refused does not stop the others.

        Those that only came to match by ending after `counted_at` are left out.
        """

        async def attempt(x: Execution) -> tuple[Execution, Rejection | None]:
            try:
                await change(x.id)
            except Rejection as rejection:
                return x, rejection
            return x, None

        some: list[Execution] = []
        async for x in self._journal.listing.each(wanted):
            if (x.ended or 0) <= counted_at:
                some.append(x)
            if len(some) == _AT_ONCE:
                for result in await asyncio.gather(*map(attempt, some)):
                    yield result
                some = []
        for result in await asyncio.gather(*map(attempt, some)):
            yield result

    async def _failed(self, id: str) -> Execution:
        found = {x.id: x for x in await self._read.executions([id, self._copy_id(id)])}
        if (x := found.get(id)) is None:
            raise refusal("unknown", id)
        if (up := ids.parent_of(id)) and await self._read.execution(up[0]):
            raise _conflict(id, "is a step of a workflow. Retry the top-level execution.")
        if x.state != "finished":
            raise _conflict(id, f"has not finished: it is {x.phase}.")
        if x.outcome == "ok":
            raise _conflict(id, "ended well, so there is nothing to retry.")
        if (copy := self._copy_id(id)) in found:
            raise _conflict(id, f"has already been run from the start, as {quote(copy, 400)}.")
        return x

    async def _check_tree(self, root: Execution, history: History) -> None:
        """Every workflow and handler that would be reopened must be able to go on."""
        catalog, now, waiting = await self._registry.current(), await self._read.time(), [root]
        while waiting:
            x = waiting.pop()
            who = "" if x is root else f"has a child, {quote(x.id, 400)}, that "
            if x.kind == "handler" and not catalog.is_in_force(x.approval):
                raise _conflict(
                    root.id, f"{who}was approved under an earlier revision. {_FROM_START}"
                )
            if x.kind != "workflow":
                continue
            plan = rewinding.plan(history if x is root else await self._read.history(x.id))
            if obstacle := plan.obstacle(now):
                raise _conflict(root.id, f"{who}{obstacle} {_FROM_START}")
            waiting += await self._read.executions(
                [
                    ids.member_id(x.id, start.member)
                    for start in plan.again
                    if isinstance(start, Submitted) and start.kind in ("workflow", "handler")
                ]
            )

    async def _copy(self, x: Execution, dry_run: bool) -> str:
        [created] = await self._read.created([x.id])
        if created is None:
            raise refusal("unknown", x.id)
        old = await self._registry.function(x.name, x.version)
        params = from_arguments(old, created.params)
        request = Request(function=x.name, id=self._copy_id(x.id), params=params and bytes(params))
        await self._registry.current()
        if dry_run:
            return self._desk.creation(request, Source()).new.id
        return await self._desk.submit(request, Source())

    def _copy_id(self, id: str) -> str:
        """Always the same, so that asking twice starts only one."""
        if len(id) > ids.LONGEST - 20 or ids.is_derived(id):
            id = hashlib.blake2b(id.encode(), digest_size=12).hexdigest()
        return f"{id}~again"


def changeable(wanted: Filter, verb: str) -> Filter | None:
    """The part of a selection that `retry` or `cancel` can change, if there is one."""
    if verb == "cancel":
        return replace(wanted, outcomes=(OPEN,)) if wanted.outcomes in ((), (OPEN,)) else None
    if wanted.outcomes in (("ok",), (OPEN,)):
        return None
    # Mending an outage must not revive what someone cancelled on purpose.
    return replace(wanted, outcomes=wanted.outcomes or (FAILED,))


def counted(wanted: Filter, verb: str, now: int) -> Filter:
    """What a bulk change is to count and then change, which leaves out all that starts later."""
    if (part := changeable(wanted, verb)) is None:
        message = f"There is nothing to {verb} with that outcome. Choose another, or leave it out."
        raise Rejection("invalid_request", message)
    return replace(part, until=now + 1 if part.until is None else min(part.until, now + 1))


def _conflict(id: str, problem: str) -> Rejection:
    return Rejection("conflict", f"{quote(id, 400)} {problem}")
