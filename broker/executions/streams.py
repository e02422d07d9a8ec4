"""Opens executions' streams for readers, and signs and checks links to them."""

import hmac
import re
import secrets
from typing import NamedTuple
from urllib.parse import quote

from broker.executions.rejection import Rejection, VerdictRejection
from journal.journal import Journal
from journal.model.transitions import OpenedStream, OpenStream
from stele_core.durations import DAY
from stele_core.streams import MAX_LINK_MS, Position, deleted

_SIGNATURE = re.compile(r"([0-9]{1,15})\.([0-9a-f]{64})")


class Grant(NamedTuple):
    """What a valid link allows: reading the stream that has this epoch, until `expires`."""

    epoch: int | None
    expires: int


def parse_lifetime(text: str) -> int:
    """Returns the milliseconds for which a link is to be valid."""
    if not (re.fullmatch(r"[0-9]{1,15}", text) and 1 <= int(text) <= MAX_LINK_MS):
        raise Rejection(
            "invalid_request",
            "A link's expires_ms says how long it lasts. Give whole milliseconds, from 1 to "
            f"{MAX_LINK_MS} ({MAX_LINK_MS // DAY} days).",
        )
    return int(text)


class StreamService:
    """Each stream has a key of its own for links, which is deleted with its execution."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    async def open(self, id: str, link_key: str | None = None) -> OpenedStream:
        """Gives an execution a stream if it has none, so that readers hear when it ends."""
        verdict = await self._journal.of(id).send(OpenStream(id, link_key))
        if isinstance(verdict, str):
            raise VerdictRejection(verdict, id)
        return verdict

    async def locate(self, id: str, after: str | None) -> Position:
        """Returns the position in an execution's stream that follows a cursor."""
        reader = self._journal.of(id).streams
        position = await reader.locate(id, after)
        position = position or await reader.locate((await self.open(id)).id, after)
        if position is None:
            raise deleted(id)
        return position

    async def sign(self, id: str, lifetime_ms: int) -> str:
        """Returns the path and the query of a link that reads this stream alone."""
        stream = await self.open(id, secrets.token_hex(32))
        assert stream.link_key is not None
        expires = self._journal.of(id).now() + lifetime_ms
        signature = f"{expires}.{_digest(stream.link_key, stream.id, str(expires))}"
        return f"/v1/executions/{quote(stream.id, safe='')}/stream?signature={signature}"

    async def verify(self, id: str, signature: str) -> Grant:
        """Checks a link. Its refusal does not reveal whether the execution exists."""
        match = _SIGNATURE.fullmatch(signature)
        root = await self._journal.read.execution(id) if match else None
        if not (
            match
            and root
            and root.link_key
            and hmac.compare_digest(match[2], _digest(root.link_key, id, match[1]))
        ):
            raise Rejection("forbidden", "This link is not valid for this stream. Get a new one.")
        if int(match[1]) <= self._journal.of(id).now():
            raise Rejection("link_expired", "This link has expired. Get a new one.")
        return Grant(root.stream_epoch, int(match[1]))


def _digest(key: str, id: str, expires: str) -> str:
    return hmac.new(key.encode(), f"{expires} {id}".encode(), "sha256").hexdigest()
