"""Executions that match a filter, and retrying, cancelling or deleting them all."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from aiohttp import web
from msgspec.structs import replace

from broker.catalog.registry import Registry
from broker.executions import filters
from broker.executions.bulk import VERBS, Action, BulkChange, Verb, changeable
from broker.executions.times import parse_time
from journal.journal import Journal
from journal.read.listing import Filter
from stele.server.api.request import (
    DEFAULT_PAGE_LENGTH,
    ApiRequest,
    DeferredResponse,
    Routes,
    bad_query,
)
from stele.server.ui.rendering import page

FIELDS = "function", "outcome", "tag", "since", "until", "ended_since", "ended_until", "cause"
MAX_SUGGESTED = 300


class ListingPages:
    """Lists executions, and confirms and performs bulk retries, cancels and deletions."""

    def __init__(self, journal: Journal, registry: Registry) -> None:
        self._read = journal.read
        self._listing = journal.listing
        self._registry = registry
        self._journal = journal

    def routes(self) -> Routes:
        fields = "&".join(FIELDS)
        return {
            f"GET /executions?{fields}&after": self._list,
            f"GET /bulk?{fields}&verb": self._confirm,
            f"POST /bulk?{fields}&verb&counted": self._change,
        }

    async def _list(self, request: ApiRequest) -> web.Response:
        now = await self._read.time()
        after = request.query_text("after")
        typed = _query(request)
        names = {*(await self._registry.refresh()).functions, *await self._listing.functions()}
        query = typed | {"function": _as_glob(typed["function"], names)}
        form = {
            "typed": typed,
            "outcomes": filters.OUTCOMES,
            "functions": sorted(names)[:MAX_SUGGESTED],
        }
        try:
            wanted = _filter(query, now)
        except filters.InvalidFilter as invalid:
            if invalid.field in ("cause", "outcome"):  # which nobody types into the form
                raise
            return page(request.http, "executions", 400, invalid=invalid, **form)
        if after and await self._read.execution(after) is None:
            raise bad_query("after", after, "the id of an execution that is still kept")
        found = await self._listing.quick_page(wanted, DEFAULT_PAGE_LENGTH + 1, after or None)
        parts = {verb: part for verb in VERBS if (part := changeable(wanted, verb))}
        counts = {part: await self._listing.estimate(part) for part in {wanted, *parts.values()}}
        return page(
            request.http,
            "executions",
            now=now,
            query=query,
            after=after,
            executions=found.executions[:DEFAULT_PAGE_LENGTH],
            more=len(found.executions) > DEFAULT_PAGE_LENGTH,
            searched_since=found.searched_since,
            count=counts[wanted],
            changeable={verb: counts[part] for verb, part in parts.items()},
            invalid=None,
            **form,
        )

    async def _confirm(self, request: ApiRequest) -> web.Response:
        now = await self._read.time()
        verb = _verb(request)
        wanted = self._bulk_change(request, Action(verb), now).wanted
        by_cause = replace(wanted, tags=(), since=None, until=None)  # which needs no search
        examples = await self._listing.page(by_cause, 1) if wanted.cause else []
        return page(
            request.http,
            "bulk",
            verb=verb,
            query=_query(request),
            wanted=wanted,
            count=await self._listing.estimate(wanted),
            examples=examples,
            now=now,
        )

    async def _change(self, request: ApiRequest) -> DeferredResponse:
        # Select as of the count, so that only what the user confirmed is changed.
        counted_at = parse_time(request.query_text("counted"))
        verb = _verb(request)
        form = request.form()
        action = Action(verb, from_start="from_start" in form, force="force" in form)
        change = self._bulk_change(request, action, counted_at)

        async def change_all() -> web.Response:
            tally = await change.apply()
            return page(request.http, "bulk-done", verb=verb, query=_query(request), tally=tally)

        return change_all

    def _bulk_change(self, request: ApiRequest, action: Action, counted_at: int) -> BulkChange:
        wanted = _filter(_query(request), counted_at)
        return BulkChange(self._journal, self._registry, action, wanted, counted_at)


def _query(request: ApiRequest) -> dict[str, Any]:
    """Each field is a text, except that "tag" is a list of them."""
    tags = dict.fromkeys(tag.strip() for tag in request.query_texts("tag"))
    texts = {name: request.query_text(name) for name in FIELDS}
    return {**texts, "tag": [tag for tag in tags if tag]}


def _as_glob(typed: str, names: Collection[str]) -> str:
    """A text that is neither a glob nor a function's whole name is part of a name."""
    text = typed.strip()
    is_part = text and text not in names and not re.search(r"[*?]|^\.\.\./", text)
    return f"*{text}*" if is_part else text


def _filter(query: Mapping[str, Any], now: int) -> Filter:
    others = {name: text for name, text in query.items() if name not in ("function", "tag")}
    return filters.parse(now, [query["function"]], tags=query["tag"], **others)


def _verb(request: ApiRequest) -> Verb:
    if (verb := request.query_text("verb")) not in VERBS:
        raise bad_query("verb", verb, "retry, cancel or delete")
    return verb
