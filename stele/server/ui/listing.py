"""Executions that match a filter, and retrying or cancelling them all."""

from aiohttp import web

from broker.catalog.registry import Registry
from broker.executions.rejection import Rejection
from broker.executions.retry import RetryService, asks_for_cancelled, changeable, counted
from broker.executions.times import parse_time
from journal.journal import Journal
from journal.read.listing import Filter
from stele.server.api.request import USUAL_PAGE, ApiRequest, Routes, Wait, bad_query
from stele.server.ui.rendering import page
from stele.views import filters

FIELDS = "function", "outcome", "since", "until"
MAX_REFUSALS = 50  # that a page lists
MAX_SUGGESTED = 300


class ListingPages:
    def __init__(self, journal: Journal, registry: Registry) -> None:
        self._read, self._listing, self._registry = journal.read, journal.listing, registry
        self._retry_service = RetryService(journal, registry)

    def routes(self) -> Routes:
        fields = "&".join(FIELDS)
        return {
            f"GET /executions?{fields}&after": self._list,
            f"GET /bulk?{fields}&verb": self._ask,
            f"POST /bulk?{fields}&verb&counted": self._change,
        }

    async def _list(self, call: ApiRequest) -> web.Response:
        now, after = await self._read.time(), call.text("after")
        wanted = _filter(call, now)
        if after and await self._read.execution(after) is None:
            raise bad_query("after", after, "the id of an execution that is still kept")
        found = await self._listing.page(wanted, USUAL_PAGE + 1, after or None)
        parts = {verb: part for verb in ("retry", "cancel") if (part := changeable(wanted, verb))}
        return page(
            call.request,
            "executions",
            now=now,
            query=_query(call),
            after=after,
            outcomes=filters.OUTCOMES,
            functions=sorted((await self._registry.refresh()).functions)[:MAX_SUGGESTED],
            executions=found[:USUAL_PAGE],
            more=len(found) > USUAL_PAGE,
            count=await self._listing.count(wanted),
            changeable={verb: await self._listing.count(part) for verb, part in parts.items()},
        )

    async def _ask(self, call: ApiRequest) -> web.Response:
        now = await self._read.time()
        verb, wanted = _selection(call, now)
        count, query = await self._listing.count(wanted), _query(call)
        return page(
            call.request, "bulk", verb=verb, query=query, wanted=wanted, count=count, now=now
        )

    async def _change(self, call: ApiRequest) -> Wait:
        # As of the count, so that what happens while the user thinks is not swept along.
        then = parse_time(call.text("counted"))
        (verb, wanted), form = _selection(call, then), call.form()

        async def change(id: str) -> None:
            if verb == "retry":
                await self._retry_service.retry(
                    id,
                    from_start="from_start" in form,
                    ended_by=then,
                    revive_cancelled=asks_for_cancelled(wanted),
                )
            else:
                await self._retry_service.cancel(id, force="force" in form)

        async def change_all() -> web.Response:
            changed, refused, reasons = 0, 0, list[tuple[str, Rejection]]()
            async for x, rejection in self._retry_service.each(wanted, change, then):
                changed, refused = changed + (not rejection), refused + bool(rejection)
                if rejection and len(reasons) < MAX_REFUSALS:
                    reasons.append((x.id, rejection))
            counts = {"changed": changed, "refused": refused, "reasons": reasons}
            return page(call.request, "bulk-done", verb=verb, query=_query(call), **counts)

        return change_all


def _query(call: ApiRequest) -> dict[str, str]:
    return {name: call.text(name) for name in FIELDS}


def _filter(call: ApiRequest, now: int) -> Filter:
    function, outcome, since, until = _query(call).values()
    return filters.parse(now, [function], outcome, since, until)


def _selection(call: ApiRequest, now: int) -> tuple[str, Filter]:
    if (verb := call.text("verb")) not in ("retry", "cancel"):
        raise bad_query("verb", verb, "retry or cancel")
    return verb, counted(_filter(call, now), verb, now)
