"""Reads histories, responses and logs, whether a history is inline or in its list."""

import sys
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import msgspec

from journal.model import records
from journal.model.events import Created, Event, Finished, LogLine, MemberResponse
from journal.model.history import History
from journal.read.executions import ExecutionQueries

FIRST_PAGE = 16  # items, which is more than most histories have
PAGE_BYTES = 1 << 20
PART_BYTES = 8 << 20

OnPage = Callable[[int], Awaitable[None]]

_decode_event = msgspec.json.Decoder(Event).decode
_decode_events = msgspec.json.Decoder(list[Event]).decode
_decode_logs = msgspec.json.Decoder(list[LogLine]).decode
_decode_responses = msgspec.json.Decoder(list[MemberResponse]).decode


class HistoryQueries(ExecutionQueries):
    """Reads the lists that one shard keeps for each execution."""

    async def history(self, id: str, on_page: OnPage | None = None) -> History:
        """Reads a whole history. `on_page` is awaited between pages, with the bytes read so far."""
        # Events first: each response that they rely on was stored before them.
        first_pages = await self._pipeline(
            ("LRANGE", self._keys.history + id, 0, FIRST_PAGE - 1),
            ("LRANGE", self._keys.responses + id, 0, FIRST_PAGE - 1),
        )
        if first_pages[0] and max(map(len, first_pages)) < FIRST_PAGE:  # so they are all of it
            events_json, responses_json = map(_as_array, first_pages)
            size = len(events_json) + len(responses_json)
            return History(_decode_events(events_json), _decode_responses(responses_json), size)
        del first_pages
        return await self._history_by_pages(id, on_page)

    async def history_lengths(self, id: str) -> tuple[int, int]:
        """Returns how many events and responses there are. Each response's start is among those."""
        id, inline = await self._locate_history(id)
        if inline:
            return len(inline), 0
        responses, events = await self._pipeline(
            ("LLEN", self._keys.responses + id), ("LLEN", self._keys.history + id)
        )
        return events, responses

    async def created(self, ids: Sequence[str]) -> list[Created | None]:
        """Returns each execution's first event, or None for one that has been deleted."""
        keys = self._keys
        # Records first, as a history moves from its record to its list, and never back.
        replies = await self._pipeline(
            *(("GET", keys.execution + id) for id in ids),
            *(("LINDEX", keys.history + id, 0) for id in ids),
        )
        found: list[Created | None] = []
        for packed, first in zip(replies[: len(ids)], replies[len(ids) :], strict=True):
            inline = packed and records.inline_events(records.decode_history_fields(packed))
            event = inline[0] if inline else first and _decode_event(first)
            found.append(event if isinstance(event, Created) else None)
        return found

    async def outcome(self, id: str) -> bytes | None:
        last = (await self.events_at(id, [-1])).get(-1)
        return bytes(last.outcome) if isinstance(last, Finished) else None

    async def events(
        self, id: str, start: int, limit: int, max_bytes: int = sys.maxsize
    ) -> list[Event]:
        id, inline = await self._locate_history(id)
        if inline:
            return inline[start:][:limit]
        key = self._keys.history + id
        return (await self._read_list(key, _decode_events, start, limit, max_bytes=max_bytes))[0]

    async def some_events(self, id: str, start: int, limit: int) -> list[Event]:
        """As `events`, but it stops once it has read about `PART_BYTES`."""
        return await self.events(id, start, limit, PART_BYTES)

    async def events_at(self, id: str, positions: Sequence[int]) -> dict[int, Event]:
        """Returns the events that exist, of those at these positions."""
        id, inline = await self._locate_history(id)
        if inline:
            return {at: inline[at] for at in positions if -len(inline) <= at < len(inline)}
        return await self._items_at(self._keys.history + id, _decode_events, positions)

    async def responses(
        self, id: str, start: int, limit: int = sys.maxsize
    ) -> list[MemberResponse]:
        return (
            await self._read_list(
                self._keys.responses + id, _decode_responses, start, limit, count=2
            )
        )[0]

    async def some_responses(self, id: str, start: int, limit: int) -> list[MemberResponse]:
        key = self._keys.responses + id
        return (await self._read_list(key, _decode_responses, start, limit, max_bytes=PART_BYTES))[
            0
        ]

    async def responses_at(self, id: str, positions: Sequence[int]) -> dict[int, MemberResponse]:
        return await self._items_at(self._keys.responses + id, _decode_responses, positions)

    async def logs(self, id: str, start: int = 0, limit: int = sys.maxsize) -> list[LogLine]:
        lines, _ = await self._read_list(self._keys.logs + id, _decode_logs, start, limit)
        if not lines and (target := await self._merged_into(id)):
            return await self.logs(target, start, limit)
        return lines

    async def first_logs(self, tree: str, ids: Sequence[str], limit: int) -> list[list[LogLine]]:
        """Returns the start of each execution's log. They are all in the tree of the id `tree`."""
        pages = await self._pipeline(
            *(("LRANGE", self._keys.logs + id, 0, limit - 1) for id in ids)
        )
        return [_decode_logs(_as_array(page)) for page in pages]

    async def _history_by_pages(self, id: str, on_page: OnPage | None) -> History:
        id, inline = await self._locate_history(id)
        if inline:
            return History(inline, [], len(msgspec.json.encode(inline)))
        events, size = await self._read_list(
            self._keys.history + id, _decode_events, on_page=on_page
        )
        responses, more = await self._read_list(
            self._keys.responses + id,
            _decode_responses,
            on_page=on_page and (lambda read: on_page(size + read)),
        )
        return History(events, responses, size + more)

    async def _locate_history(self, id: str) -> tuple[str, list[Event] | None]:
        """Returns the id that a history is stored under, and its events if they are inline."""
        [packed] = await self._pipeline(("GET", self._keys.execution + id))
        if packed is None:
            return id, None
        record = records.decode_history_fields(packed)
        if isinstance(record, records.HistoryFields) and record.merged_into:
            return await self._locate_history(record.merged_into)
        return id, records.inline_events(record)

    async def _read_list(
        self,
        key: str,
        decode: Any,
        start: int = 0,
        limit: int = sys.maxsize,
        count: int = FIRST_PAGE,
        on_page: OnPage | None = None,
        max_bytes: int = sys.maxsize,
    ) -> tuple[list[Any], int]:
        """Returns items of a list, and their size in bytes.

        The first page has `count` items, and later pages grow while the items are small.
        """
        items: list[Any] = []
        size = 0
        while True:
            at = start + len(items)
            count = min(count, limit - len(items))
            [page] = await self._pipeline(("LRANGE", key, at, at + count - 1))
            text = _as_array(page)
            items += decode(text)
            size += len(text)
            if len(page) < count or len(items) == limit or size > max_bytes:
                return items, size
            if on_page:
                await on_page(size)
            count = max(2, min(4 * count, 4096, count * PAGE_BYTES // len(text)))

    async def _items_at(self, key: str, decode: Any, positions: Sequence[int]) -> dict[int, Any]:
        commands = [("LINDEX", key, position) for position in positions]
        stored = await self._pipeline(*commands) if commands else []
        found = zip(positions, stored, strict=True)
        return {position: decode(b"[%b]" % item)[0] for position, item in found if item}


def _as_array(items: list[bytes]) -> bytes:
    return b"[%b]" % b",".join(items)
