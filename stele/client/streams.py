"""Turns the pages of a stream into an iterator of decoded items."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

import msgspec

from stele_core.streams import Page, Position, StreamItem, describe_missed

_logger = logging.getLogger("stele.client")


def iterate(
    begin: Callable[[], Position], next_page: Callable[[Position], Page]
) -> Iterator[StreamItem]:
    position = begin()
    while not position.outcome_kind:
        items, position = next_page(position)
        for item in items:
            yield _received(item, position.id)


async def aiterate(
    begin: Callable[[], Awaitable[Position]], next_page: Callable[[Position], Awaitable[Page]]
) -> AsyncIterator[StreamItem]:
    position = await begin()
    while not position.outcome_kind:
        items, position = await next_page(position)
        for item in items:
            yield _received(item, position.id)


def decoded(item: StreamItem) -> StreamItem:
    return msgspec.structs.replace(item, value=msgspec.json.decode(item.value))


def _received(item: StreamItem, id: str) -> StreamItem:
    if item.missed:
        _logger.warning("%s: %s", id, describe_missed(item.missed))
    return decoded(item)
