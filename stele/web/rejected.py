"""The page of entries that were turned away."""

import re

import msgspec
from aiohttp import web

from broker.catalog import Registry
from broker.mending import Mender
from journal.journal import Journal
from stele.http.calls import Call, Routes, bad_query
from stele.web.rendering import page, redirect

PAGE = 25


class RejectedPages:
    def __init__(self, journal: Journal, registry: Registry) -> None:
        self._journal, self._mender = journal, Mender(journal, registry)

    def routes(self) -> Routes:
        return {"GET /rejected": self._list, "POST /resend": self._resend}

    async def _list(self, call: Call) -> web.Response:
        journal, before = self._journal, _entry(call, "before") if call.text("before") else None
        found = await journal.rejections(PAGE, before)
        return page(
            call.request,
            "rejected",
            now=await journal.read.time(),
            entries=[(it, msgspec.json.decode(it.outcome)["rejected"]) for it in found],
            before=before,
            # A page of large entries is short, so its length does not say whether it is the last.
            more=bool(found and await journal.rejections(1, found[-1].entry)),
            count=(await journal.read.counts())["rejected"],
        )

    async def _resend(self, call: Call) -> web.Response:
        shard = call.number("shard", 0, most=len(self._journal.shards) - 1)
        await self._mender.resend(shard, _entry(call, "entry"))
        return redirect("rejected", before=call.text("before"), done="sent")


def _entry(call: Call, name: str) -> str:
    if not re.fullmatch(r"[1-9][0-9]{0,15}-[0-9]{1,15}", text := call.text(name)):
        raise bad_query(name, text, "a stream entry's id, such as 1798671116000-0")
    return text
