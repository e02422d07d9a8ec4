"""Answers the entries of the invocations stream that only ask about executions."""

import asyncio
import re

import msgspec

from broker.executions import filters, requests
from broker.executions.rejection import Rejection, VerdictRejection
from broker.executions.requests import Invocation
from broker.executions.status import describe_execution
from broker.executions.streams import StreamService, parse_lifetime
from journal.journal import Journal
from journal.model.execution import ExecutionState
from journal.model.transitions import ReportStatus, Requester
from journal.read.listing import MAX_PAGE_SIZE
from journal.shard import Shard
from stele_core.text import quote

RETRY_SECONDS = 0.05  # the pause before asking Redis again
DEFAULT_LIST_LENGTH = 50


class Reporter:
    """Replies to the actions `status`, `state`, `stream` and `list`.

    A question that has no answer is refused in its reply, and leaves no rejected entry.
    """

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._streams = StreamService(journal)

    async def report(self, request: Invocation, shard: Shard, source: Requester) -> None:
        """Replies about one execution, once the entry `request.after` has been handled."""
        id = request.id or ""
        await _wait_for_entry(request.after, shard, source)
        while True:
            found = await self._journal.read.execution(id)
            try:
                if found is None:
                    raise VerdictRejection("unknown", id)
                outcome = _ok(await self._describe(request, found))
            except Rejection as rejection:
                outcome = rejection.outcome()
            step = ReportStatus(request.action, outcome, source, id, found.name if found else None)
            if await shard.send(step) != "again":
                return
            await asyncio.sleep(RETRY_SECONDS)

    async def report_list(self, request: Invocation, shard: Shard, source: Requester) -> None:
        """Replies with a page of the top-level executions of all shards, newest first."""
        await _wait_for_entry(request.after, shard, source)
        try:
            outcome = _ok([describe_execution(found) for found in await self._page(request)])
        except Rejection as rejection:
            outcome = rejection.outcome()
        await shard.send(ReportStatus(request.action, outcome, source))

    async def _describe(self, request: Invocation, found: ExecutionState) -> object:
        if request.action == "status":
            return describe_execution(found)
        if request.action == "state":
            return msgspec.Raw(await self._journal.read.state(found.id) or b"null")
        if request.expires_ms is None:
            return {"id": (await self._streams.open(found.id)).id}
        path = await self._streams.sign(found.id, parse_lifetime(request.expires_ms))
        return {"id": found.id, "path": path}

    async def _page(self, request: Invocation) -> list[ExecutionState]:
        given = request.selection or {}
        limit = given["limit"] or str(DEFAULT_LIST_LENGTH)
        if not (re.fullmatch(r"[0-9]{1,3}", limit) and 1 <= int(limit) <= MAX_PAGE_SIZE):
            message = f"limit is {quote(limit)}. Give a whole number from 1 to {MAX_PAGE_SIZE}."
            raise Rejection("invalid_request", message)
        tags = (request.options and request.options.tags) or {}
        wanted = filters.parse(
            await self._journal.read.time(),
            [given["function"]],
            given["outcome"],
            given["since"],
            given["until"],
            [f"{name}={value}" for name, value in tags.items()],
            given["ended_since"],
            given["ended_until"],
        )
        cursor = given["cursor"] or None
        if cursor is not None and await self._journal.read.execution(cursor) is None:
            raise VerdictRejection("unknown", cursor)
        return await self._journal.listing.page(wanted, int(limit), cursor)


async def _wait_for_entry(entry: str | None, shard: Shard, source: Requester) -> None:
    if entry is not None and source.invocation is not None:
        requests.check_earlier(entry, source.invocation)
        while await shard.read_invocation(entry):
            await asyncio.sleep(RETRY_SECONDS)


def _ok(value: object) -> str:
    return msgspec.json.encode({"ok": value}).decode()
