"""The API's routes for rejected entries of the invocations stream."""

from aiohttp import web

from broker.executions.rejected_entries import drop_all_rejected, drop_rejected
from journal.journal import Journal
from stele.server.api.request import PAGING, ApiRequest, Routes, reply, takes
from stele.views import rejected_entries


class RejectedRoutes:
    """Lists and drops rejected entries."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def routes(self) -> Routes:
        return {
            "GET /v1/rejected": self._list,
            "DELETE /v1/rejected": self._drop_all,
            "DELETE /v1/rejected/:id": self._drop,
        }

    @takes(*PAGING)
    async def _list(self, request: ApiRequest) -> web.Response:
        journal = self._journal
        cursor = request.query_text("cursor")
        before = rejected_entries.locate(journal, cursor)[1] if cursor else None
        found = await journal.rejections(request.page_length, before)
        # A page of large entries is short, so its length does not say whether it is the last.
        has_more = bool(found and await journal.rejections(1, found[-1].entry))
        return request.page(
            [rejected_entries.view(entry) for entry in found], found[-1].entry if has_more else None
        )

    async def _drop(self, request: ApiRequest) -> web.Response:
        await drop_rejected(
            self._journal, *rejected_entries.locate(self._journal, request.path_params["id"])
        )
        return reply({"ok": 1})

    async def _drop_all(self, _: ApiRequest) -> web.Response:
        return reply({"ok": await drop_all_rejected(self._journal)})
