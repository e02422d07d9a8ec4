"""The API's routes that delete executions."""

from aiohttp import web

from broker.catalog.registry import Registry
from broker.executions.bulk import Action, BulkChange
from broker.executions.deletion import DeletionService
from broker.executions.rejection import Rejection
from journal.journal import Journal
from stele.server.api.filtering import FILTERS, query_filter
from stele.server.api.request import ApiRequest, DeferredResponse, Routes, reply, takes


class DeletionRoutes:
    """Deletes one finished tree or all that match, and responds once nothing is left of them."""

    def __init__(self, journal: Journal, registry: Registry) -> None:
        self._journal = journal
        self._registry = registry
        self._service = DeletionService(journal)

    def routes(self) -> Routes:
        return {
            "DELETE /v1/executions": self._delete_all,
            "DELETE /v1/executions/:id": self._delete,
        }

    @takes("dry_run")
    async def _delete(self, request: ApiRequest) -> web.Response | DeferredResponse:
        dry_run = request.query_flag("dry_run")
        await self._service.begin(request.path_params["id"], dry_run=dry_run)
        if dry_run:
            return request.reply_ok("deletable")

        async def finish() -> web.Response:
            await self._service.finish()
            return request.reply_ok("deleted")

        return finish

    @takes(*FILTERS, "dry_run")
    async def _delete_all(self, request: ApiRequest) -> DeferredResponse:
        dry_run = request.query_flag("dry_run")
        now = await self._journal.read.time()
        _require_filters(request)
        action = Action("delete", dry_run=dry_run)
        change = BulkChange(self._journal, self._registry, action, query_filter(request, now), now)

        async def delete_all() -> web.Response:
            tally = await change.apply()
            refusals = [{"id": id, "message": why.message} for id, why in tally.reasons]
            counts = {"deleted": tally.changed, "refused": tally.refused}
            return reply({"ok": {"dry_run": dry_run, **counts, "refusals": refusals}})

        return delete_all


def _require_filters(request: ApiRequest) -> None:
    """Refuse a missing or blank filter, which would delete more than its sender meant to."""
    given = [text for name in FILTERS for text in request.query_texts(name)]
    if not given or not all(text.strip() for text in given):
        message = (
            f"Select what to delete with any of {', '.join(FILTERS)}, and leave none of them "
            "blank. function=* selects all."
        )
        raise Rejection("invalid_request", message)
