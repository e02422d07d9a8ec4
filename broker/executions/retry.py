"""Retrying failed executions, and retrying or cancelling many at once."""

import asyncio
import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence

from msgspec.structs import replace

from broker.catalog.registry import Registry
from broker.executions import retry_plan
from broker.executions.admission import from_arguments
from broker.executions.rejection import Rejection
from broker.executions.requests import Invocation
from broker.executions.service import ExecutionService, find, refusal
from journal.journal import Journal
from journal.model.events import Delayed, Finished, Submitted
from journal.model.transitions import Requester, Retry
from journal.read.listing import FAILED, OPEN, Filter
from journal.read.queries import Execution, History
from stele_core import ids
from stele_core.text import quote

_FROM_START = "`stele execution retry --from-start` runs a fresh copy."
_BY_ID = "A bulk retry leaves that alone. To run it all the same, retry it by its id."
_PARENTS = ("workflow", "handler")  # the kinds that can have children
_AT_ONCE = 32
_READ_AT_ONCE = 500


class RetryService:
    def __init__(self, journal: Journal, registry: Registry) -> None:
        self._journal, self._registry, self._read = journal, registry, journal.read
        self._execution_service = ExecutionService(journal, registry)

    async def retry(
        self,
        id: str,
        *,
        from_start: bool = False,
        dry_run: bool = False,
        ended_by: int | None = None,
        revive_cancelled: bool = True,
    ) -> str:
        """Returns the id that will run. A dry run refuses the same things, and changes nothing.

        `ended_by` refuses a failure that is newer than the one the caller saw. A bulk retry passes
        the time of its count, and `revive_cancelled=asks_for_cancelled(its filter)`.
        """
        while True:
            x = await self._failed(id)
            if ended_by is not None and (x.ended or 0) > ended_by:
                raise _conflict(id, "has been retried since, and failed again. Look at it first.")
            history = await self._ended_history(x, x)
            if not revive_cancelled:
                await self._check_nothing_cancelled(x, history, from_start)
            if from_start:
                return await self._copy(x, history, dry_run)
            await self._check_tree(x, history)
            step = Retry(id, len(history.events))
            verdict = "reopened" if dry_run else await self._journal.of(id).send(step)
            if verdict == "reopened":
                return id
            if verdict == "unknown":
                raise _being_deleted(id)

    async def cancel(self, id: str, *, force: bool = False, dry_run: bool = False) -> bool:
        """False if it was already cancelled. A dry run judges as cancellation.lua does."""
        if not dry_run:
            return await self._execution_service.cancel(id, Requester(), force) == "cancelled"
        if ids.find_delay(id):
            raise Rejection("invalid_request", "A delay has no dry run. Leave out --dry-run.")
        x = await find(self._read, id)
        if x.state == "finished" and x.outcome != "cancelled":
            raise refusal("finished", id)
        if x.state == "finished" or x.cancel == "force" or (x.cancel and not force):
            return False
        asks = x.kind == "workflow" and not force
        if asks and not (await self._registry.deployments.function(x.name, x.version)).on_cancel:
            raise refusal("not_cancellable", id)
        return True

    async def each(
        self,
        wanted: Filter,
        change: Callable[[str], Awaitable[object]],
        counted_at: int,
    ) -> AsyncIterator[tuple[Execution, Rejection | None]]:
        """Change every execution that matches. One that is refused does not stop the others.

        Those that only came to match by ending or being retried after `counted_at` are left out.
        """

        async def attempt(x: Execution) -> tuple[Execution, Rejection | None]:
            try:
                await change(x.id)
            except Rejection as rejection:
                return x, rejection
            return x, None

        some: list[Execution] = []
        async for x in self._journal.listing.each(wanted):
            if max(x.ended or 0, x.retried or 0) <= counted_at:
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

    async def _ended_history(self, root: Execution, x: Execution) -> History:
        """The whole history of a finished execution in the tree of `root`."""
        history = await self._read.history(x.id)
        if history.events and isinstance(history.events[-1], Finished):
            # Deletion takes responses first, and a plan made without some would be wrong.
            answered = {response.member for response in history.responses}
            starts = (it for it in history.events if isinstance(it, retry_plan.Start))
            if x.kind != "workflow" or all(start.member in answered for start in starts):
                return history
        elif await self._read.execution(x.id):
            raise _conflict(root.id, "has just been retried by someone else.")
        raise _being_deleted(root.id)

    async def _children(
        self, root: Execution, parent: Execution, starts: Iterable[retry_plan.Start]
    ) -> AsyncIterator[tuple[str, Execution]]:
        """The member and the execution of each child among `starts`."""
        members = [start.member for start in starts if isinstance(start, Submitted)]
        for at in range(0, len(members), _READ_AT_ONCE):
            some = members[at : at + _READ_AT_ONCE]
            found = await self._read.executions([ids.member_id(parent.id, it) for it in some])
            if len(found) < len(some):
                raise _being_deleted(root.id)
            for pair in zip(some, found, strict=True):
                yield pair

    async def _check_tree(self, root: Execution, root_history: History) -> None:
        """Every workflow and handler that could be reopened must be able to go on."""
        catalog, now, waiting = await self._registry.current(), await self._read.time(), [root]
        while waiting:
            x = waiting.pop()
            history = root_history if x is root else await self._ended_history(root, x)
            obstacle = None
            if x.kind == "handler" and not catalog.is_in_force(x.approval):
                obstacle = "was approved under an earlier revision."
            elif x.kind == "handler" and any(type(it) is Submitted for it in history.events):
                obstacle = "is a handler that has called functions, and would call them again."
            elif x.kind == "workflow":
                plan = retry_plan.plan(history)
                obstacle = plan.obstacle(now)
                parents = filter(_may_have_children, (*plan.again, *plan.deferred))
                waiting += [child async for _, child in self._children(root, x, parents)]
            if obstacle:
                who = "" if x is root else f"has a child, {quote(x.id, 400)}, that "
                raise _conflict(root.id, f"{who}{obstacle} {_FROM_START}")

    async def _check_nothing_cancelled(
        self, root: Execution, root_history: History, from_start: bool
    ) -> None:
        """Refuse a retry that could run anything that was cancelled from outside its tree."""
        # A workflow that is told of its cancellation may end with an error of its own.
        if root.outcome == "cancelled" or root.cancel == "throw":
            raise _conflict(root.id, f"was cancelled. {_BY_ID}")
        waiting = [root]
        while waiting:
            x = waiting.pop()
            history = root_history if x is root else await self._ended_history(root, x)
            starts: Sequence[retry_plan.Start]
            if x.kind == "workflow":
                plan = retry_plan.plan(history)
                starts = plan.failed if from_start else [*plan.again, *plan.deferred]
                stopped = plan.stopped
            else:  # a handler makes all its calls again, and stops the open ones when it is stopped
                starts = [event for event in history.events if isinstance(event, Submitted)]
                stopped = {start.member for start in starts}
            for start in starts:
                if isinstance(start, Delayed) and start.member not in stopped:
                    raise _has_cancelled_step(root.id, ids.member_id(x.id, start.member))
            async for member, child in self._children(root, x, starts):
                # Format 2 did not record requests, so its parent's history has to tell.
                is_unexplained = child.cancel and not x.cancel and member not in stopped
                if child.cancel_requested or is_unexplained:
                    raise _has_cancelled_step(root.id, child.id)
                if child.kind in _PARENTS:
                    waiting.append(child)

    async def _copy(self, x: Execution, history: History, dry_run: bool) -> str:
        created = history.created
        old = await self._registry.deployments.function(x.name, x.version)
        params = from_arguments(old, created.params)
        request = Invocation(
            function=x.name, id=self._copy_id(x.id), params=params and bytes(params)
        )
        await self._registry.current()
        if dry_run:
            return self._execution_service.creation(request, Requester()).new.id
        return await self._execution_service.submit(request, Requester())

    def _copy_id(self, id: str) -> str:
        """Always the same, so that asking twice starts only one."""
        if len(id) > ids.MAX_LENGTH - 20 or ids.is_derived(id):
            id = hashlib.blake2b(id.encode(), digest_size=12).hexdigest()
        return f"{id}~again"


def changeable(wanted: Filter, verb: str) -> Filter | None:
    """The part of a selection that `retry` or `cancel` can change, if there is one."""
    if verb == "cancel":
        return replace(wanted, outcomes=(OPEN,)) if wanted.outcomes in ((), (OPEN,)) else None
    if wanted.outcomes in (("ok",), (OPEN,)):
        return None
    # Mending an outage must not revive what someone cancelled on purpose.
    outcomes = (FAILED if outcome == "err" else outcome for outcome in wanted.outcomes)
    return replace(wanted, outcomes=tuple(outcomes) or (FAILED,))


def asks_for_cancelled(wanted: Filter) -> bool:
    """Whether a bulk retry of this selection may run what someone had cancelled."""
    return "cancelled" in wanted.outcomes


def counted(wanted: Filter, verb: str, now: int) -> Filter:
    """What a bulk change is to count and then change, which leaves out all that starts later."""
    if (part := changeable(wanted, verb)) is None:
        message = f"There is nothing to {verb} with that outcome. Choose another, or leave it out."
        raise Rejection("invalid_request", message)
    return replace(part, until=now + 1 if part.until is None else min(part.until, now + 1))


def _may_have_children(start: retry_plan.Start) -> bool:
    return isinstance(start, Submitted) and start.kind in _PARENTS


def _being_deleted(id: str) -> Rejection:
    message = f"{quote(id, 400)} is being deleted, as its retention has passed. Submit it anew."
    return Rejection("unknown_execution", message)


def _has_cancelled_step(id: str, step: str) -> Rejection:
    return _conflict(id, f"has a step, {quote(step, 400)}, that was cancelled. {_BY_ID}")


def _conflict(id: str, problem: str) -> Rejection:
    return Rejection("conflict", f"{quote(id, 400)} {problem}")
