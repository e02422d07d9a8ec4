"""The page of entries that were turned away."""

import re

import msgspec
from aiohttp import web

from broker.executions.rejected_entries import drop_all_rejected, drop_rejected, resend_rejected
from journal.journal import Journal
from stele.server.api.request import ApiRequest, Routes, bad_query
from stele.server.ui.rendering import page, redirect

PAGE = 25


class RejectedPages:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def routes(self) -> Routes:
        return {
            "GET /rejected?before&done": self._list,
            "POST /resend?shard&entry&before": self._resend,
            "POST /drop?shard&entry&before": self._drop,
            "POST /drop-all?through": self._drop_all,
        }

    async def _list(self, call: ApiRequest) -> web.Response:
        journal, before = self._journal, _entry(call, "before") if call.text("before") else None
        found = await journal.rejections(PAGE, before)
        newest = await journal.rejections(1) if before else found
        return page(
            call.request,
            "rejected",
            now=await journal.read.time(),
            entries=[(it, msgspec.json.decode(it.outcome)["rejected"]) for it in found],
            before=before,
            newest=newest[0].entry if newest else None,
            # A page of large entries is short, so its length does not say whether it is the last.
            more=bool(found and await journal.rejections(1, found[-1].entry)),
            count=(await journal.read.counts())["rejected"],
        )

    async def _resend(self, call: ApiRequest) -> web.Response:
        await resend_rejected(self._journal, self._shard(call), _entry(call, "entry"))
        return redirect("rejected", before=call.text("before"), done="sent")

    async def _drop(self, call: ApiRequest) -> web.Response:
        await drop_rejected(self._journal, self._shard(call), _entry(call, "entry"))
        return redirect("rejected", before=call.text("before"), done="dropped")

    async def _drop_all(self, call: ApiRequest) -> web.Response:
        """Entries that were rejected after the page was drawn stay."""
        await drop_all_rejected(self._journal, _entry(call, "through"))
        return redirect("rejected", done="dropped")

    def _shard(self, call: ApiRequest) -> int:
        return call.number("shard", 0, most=len(self._journal.shards) - 1)


def _entry(call: ApiRequest, name: str) -> str:
    if not re.fullmatch(r"[1-9][0-9]{0,15}-[0-9]{1,15}", text := call.text(name)):
        raise bad_query(name, text, "a stream entry's id, such as 1798671116000-0")
    return text
