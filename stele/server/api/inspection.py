"""The API's routes that only look at executions. Every list comes in pages."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

import msgspec
from aiohttp import web

from broker.catalog.registry import Registry
from broker.executions.service import find
from journal.journal import Journal
from journal.model.events import Response
from journal.read.listing import MAX_PAGE_SIZE, OPEN, Filter
from journal.read.queries import Execution
from stele.server.api.request import PAGING, ApiRequest, Routes, bad_query, reply, takes
from stele.views import blocked_reasons, filters, records, steps
from stele_core import ids
from stele_core.text import moment

T = TypeVar("T")

MAX_SCANNED = 10_000  # for one page, which may therefore be short and still have a next
CHILDREN_AT_ONCE = 200

_FILTERS = (
    *("function", "outcome", "since", "until"),
    *("ffqn_prefix", "execution_id_prefix", "show_derived", "hide_finished"),
)
_COMPONENT_TYPES = {"stub": "activity_stub", "external": "activity_external"}


class InspectionRoutes:
    def __init__(self, journal: Journal, registry: Registry) -> None:
        self._registry = registry
        self._read, self._listing = journal.read, journal.listing

    def routes(self) -> Routes:
        return {
            "GET /v1/executions": self._list,
            "GET /v1/executions/:id/status": self._status,
            "GET /v1/executions/:id/events": self._events,
            "GET /v1/executions/:id/responses": self._responses,
            "GET /v1/executions/:id/logs": self._logs,
        }

    async def _status(self, call: ApiRequest) -> web.Response:
        found = await find(self._read, call.named["id"])
        held = await blocked_reasons.held_in_tree(self._read, found, await self._registry.refresh())
        return reply(_status(found) | ({"held": held} if held else {}))

    @takes(*PAGING)
    async def _events(self, call: ApiRequest) -> web.Response:
        id = call.named["id"]
        return await self._page(call, self._read.events, lambda n, e: records.event_of(id, n, e))

    @takes(*PAGING)
    async def _responses(self, call: ApiRequest) -> web.Response:
        def show(_: int, response: Response) -> records.View | None:
            internal = ids.set_of(response.member) == ids.EFFECTS_SET
            return None if internal else records.response_of(call.named["id"], response)

        return await self._page(call, self._read.responses, show)

    @takes(*PAGING)
    async def _logs(self, call: ApiRequest) -> web.Response:
        return await self._page(call, self._read.logs, lambda _, line: records.log_line(line))

    async def _page(
        self,
        call: ApiRequest,
        read: Callable[[str, int, int], Awaitable[list[T]]],
        show: Callable[[int, T], records.View | None],
    ) -> web.Response:
        """Of a list that only grows, so that a cursor is a count of what came before."""
        start, length = call.number("cursor", 0), call.length
        items = await read((await find(self._read, call.named["id"])).id, start, length + 1)
        shown = [show(number, item) for number, item in enumerate(items[:length], start + 1)]
        return call.page(list(filter(None, shown)), start + length if items[length:] else None)

    @takes(*_FILTERS, *PAGING)
    async def _list(self, call: ApiRequest) -> web.Response:
        name, prefix = call.text("ffqn_prefix"), call.text("execution_id_prefix")
        hide_finished, derived = call.flag("hide_finished"), call.flag("show_derived")

        def may_lead_to_any(x: Execution) -> bool:
            """A child's id starts with its parent's, and it never outlives its parent."""
            related = x.id.startswith(prefix) or prefix.startswith(x.id)
            return derived and related and not (hide_finished and x.state == "finished")

        length, found, scanned = call.length, list[records.View](), 0
        if (trees := await self._trees(call)) is None:
            return call.page([], None)
        at_once = MAX_PAGE_SIZE if prefix else min(length + 1, MAX_PAGE_SIZE)
        async for x in self._walk(trees, call.text("cursor"), may_lead_to_any, at_once):
            scanned += 1
            hidden = hide_finished and x.state == "finished"
            hidden |= not derived and ids.is_derived(x.id)  # a webhook's child
            if x.name.startswith(name) and x.id.startswith(prefix) and not hidden:
                if len(found) == length:
                    return call.page(found, found[-1]["id"])
                found.append(_status(x))
            if scanned == MAX_SCANNED:
                return call.page(found, x.id)
        return call.page(found, None)

    async def _trees(self, call: ApiRequest) -> Filter | None:
        """As much of the query as the index can answer. None if it contradicts itself."""
        given = map(call.text, ("outcome", "since", "until"))
        trees = filters.parse(await self._read.time(), [call.text("function")], *given)
        # A child may have the prefix where its root does not.
        if (name := call.text("ffqn_prefix")) and not (
            trees.functions or call.flag("show_derived")
        ):
            trees = msgspec.structs.replace(trees, functions=(f"{name}*",))
        if not call.flag("hide_finished"):
            return trees
        unfinished = msgspec.structs.replace(trees, outcomes=(OPEN,))
        return unfinished if trees.outcomes in ((), (OPEN,)) else None

    async def _walk(
        self, trees: Filter, cursor: str, descend: Callable[[Execution], bool], at_once: int
    ) -> AsyncIterator[Execution]:
        """Trees newest first, each parent after its children, starting after `cursor`."""
        after = None
        if cursor:
            if (x := await self._read.execution(cursor)) is None:
                raise bad_query("cursor", cursor, "from the Link header of an earlier page")
            while (up := ids.parent_of(x.id)) and (parent := await self._read.execution(up[0])):
                async for member in self._family(parent, descend, before=x.id):
                    yield member
                x = parent
            after = x.id
        async for root in self._listing.each(trees, after, at_once):
            async for member in self._family(root, descend):
                yield member

    async def _family(
        self, x: Execution, descend: Callable[[Execution], bool], before: str | None = None
    ) -> AsyncIterator[Execution]:
        """Its descendants, or only those through children older than `before`, and then itself."""
        # A stack, as a tree may be deeper than Python can recurse.
        stack = [(x, await self._children(x, descend, before), list[Execution]())]
        while stack:
            parent, unread, children = stack[-1]
            if children:
                child = children.pop()
                stack.append((child, await self._children(child, descend), []))
            elif unread:
                children += await self._read.executions(unread[-CHILDREN_AT_ONCE:])
                del unread[-CHILDREN_AT_ONCE:]
            else:
                stack.pop()
                yield parent

    async def _children(
        self, x: Execution, descend: Callable[[Execution], bool], before: str | None = None
    ) -> list[str]:
        if x.kind not in ("workflow", "handler") or not descend(x):
            return []
        found = await steps.children(self._read, x.id)
        return found[: found.index(before)] if before in found else found


def _status(x: Execution) -> records.View:
    """Stele's own view, and beside it the fields that Obelisk's clients read."""
    return records.execution(x) | {
        "execution_id": x.id,
        "ffqn": x.name,
        "pending_state": _pending_state(x),
        "created_at": moment(x.created),
        "first_scheduled_at": moment(max(x.created, x.start_at or 0)),
        "component_digest": x.version,
        "component_type": _COMPONENT_TYPES.get(x.kind, x.kind),
        "deployment_id": x.version,
    }


def _pending_state(x: Execution) -> records.View:
    if x.ended is not None:
        kinds: dict[Any, object] = {"ok": "ok", "err": {"err": "error"}}
        kind = kinds.get(x.outcome, {"err": {"execution_failure": x.outcome}})
        return {"status": "finished", "finished_at": moment(x.ended), "result_kind": kind}
    if (due := x.pending_at) is not None:
        return {"status": "pending_at", "scheduled_at": moment(due)}
    if x.phase == "waiting":
        return {"status": "blocked_by_join_set", "join_set_id": x.waits_on}
    return {"status": "locked" if x.phase == "running" else x.phase}
