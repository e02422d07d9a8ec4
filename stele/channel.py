"""A client's side of the Redis contract: entries out, and one shared reader for their replies."""

import asyncio
import os
import secrets
import weakref
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from time import monotonic
from typing import Any

import msgspec
from redis import exceptions

from stele.errors import Unreachable
from stele_redis import MOVE_SECONDS, Address, is_passing, shard_of
from stele_redis.line import Line

PRIVATE_URL = Path(".stele/url")
BLOCK_SECONDS = 5
AT_ONCE = 500
GATHER_SECONDS = 0.02  # for more replies while 10,000 are due, as each pop costs Redis an fsync
RETRY_SECONDS = 2.0  # that a send keeps trying a Redis that is away


class _Reply(msgspec.Struct):
    invocation: str
    outcome: dict[str, Any]


_decode = msgspec.json.Decoder(_Reply).decode


class Letter:
    """One entry, and its reply. The reply is dropped once nobody holds this."""

    __slots__ = ("__weakref__", "arrived", "fields", "id", "outcome")

    def __init__(self, id: str, *fields: str | bytes) -> None:
        self.id, self.fields = id, ("id", id, *fields)  # names and values in turn
        self.outcome: dict[str, Any] | Unreachable | None = None
        self.arrived: asyncio.Event | None = None

    @property
    def repeatable(self) -> bool:
        """All else names an execution. A second answer to a join set would go to another stub."""
        return "join_set" not in self.fields[::2]

    def settle(self, outcome: dict[str, Any] | Unreachable) -> None:
        self.outcome = outcome
        if self.arrived:
            self.arrived.set()

    async def reply(self) -> dict[str, Any]:
        if self.outcome is None:
            self.arrived = self.arrived or asyncio.Event()
            await self.arrived.wait()
        if not isinstance(self.outcome, dict):
            raise self.outcome or Unreachable()
        return self.outcome


def find_url(given: str | None) -> str:
    if url := given or os.environ.get("STELE_REDIS_URL"):
        return url
    try:
        return PRIVATE_URL.read_text(encoding="utf-8-sig").strip()
    except OSError:
        raise Unreachable(
            "There is no Redis to use. Pass its URL, set STELE_REDIS_URL, or run "
            "`python -m workers` in this folder."
        ) from None


class Channel:
    """To one shard."""

    def __init__(self, address: Address) -> None:
        self._address, pool = address, address.pool(2)
        self._out, self._in = Line(pool.make_connection()), Line(pool.make_connection())
        self._turn = asyncio.Lock()  # to send
        self._name = secrets.token_hex(12)
        self._stream = f"{address.tag}:invocations"
        self._replies = f"{address.tag}:reply:{self._name}"
        self._waiting: weakref.WeakValueDictionary[str, Letter] = weakref.WeakValueDictionary()
        self._sending: set[asyncio.Future[None]] = set()
        self._reader: asyncio.Task[None] | None = None

    async def send(self, letters: Sequence[Letter]) -> None:
        """Returns once the entries are stored."""
        for start in range(0, len(letters), AT_ONCE):
            await self._add(letters[start : start + AT_ONCE])
            if self._reader is None or self._reader.done():
                self._reader = asyncio.create_task(self._read())

    async def close(self) -> None:
        while self._reader and self._reader.cancel():
            await asyncio.wait([self._reader], timeout=0.1)
        self._fail(Unreachable("The client was closed."))
        await self._out.close()
        await self._in.close()

    async def _add(self, letters: Sequence[Letter]) -> None:
        self._sending.add(sent := asyncio.get_running_loop().create_future())
        try:
            for letter, invocation in zip(letters, await self._execute(letters), strict=True):
                self._waiting[invocation.decode()] = letter
        finally:
            self._sending.remove(sent)
            sent.set_result(None)

    async def _execute(self, letters: Sequence[Letter]) -> list[bytes]:
        began, wait = monotonic(), 0.05
        repeatable = all(letter.repeatable for letter in letters)
        commands: list[tuple[object, ...]] = [
            ("XADD", self._stream, "*", *letter.fields, "reply_to", self._name)
            for letter in letters
        ]
        while True:
            try:
                async with self._turn:
                    if not repeatable:  # one that has been idle may be dead, and we get one try
                        await self._out.close()
                    return await self._out.call_each(commands)
            except exceptions.RedisError as error:
                safe = self._address.is_redirect(error) or (repeatable and self._passes(error))
                patience = MOVE_SECONDS if self._address.can_move else RETRY_SECONDS
                if not safe or monotonic() - began > patience:
                    raise self._explain(error) from None
                await asyncio.sleep(wait := min(2 * wait, 0.5))

    async def _read(self) -> None:
        """Runs even while nobody waits, or unwanted replies would pile up in Redis."""
        interrupted = False
        while True:
            try:
                if interrupted:
                    await self._ask_again()
                    interrupted = False
                popped = await self._in.call(
                    "BLMPOP", BLOCK_SECONDS, 1, self._replies, "LEFT", "COUNT", AT_ONCE
                )
            except (exceptions.RedisError, Unreachable) as error:
                if isinstance(error, exceptions.RedisError) and not self._passes(error):
                    return self._fail(self._explain(error))
                interrupted |= not self._address.is_redirect(error)  # which popped nothing
                await asyncio.sleep(0.25)
            else:
                await self._deliver([_decode(reply) for reply in popped[1]] if popped else [])
                if len(self._waiting) > AT_ONCE and popped and len(popped[1]) < AT_ONCE:
                    await asyncio.sleep(GATHER_SECONDS * min(len(self._waiting) / 10_000, 1))

    async def _deliver(self, replies: list[_Reply]) -> None:
        if self._sending and any(reply.invocation not in self._waiting for reply in replies):
            await asyncio.wait(self._sending)  # a reply can overtake its XADD's own answer
        for reply in replies:
            if letter := self._waiting.pop(reply.invocation, None):
                letter.settle(reply.outcome)

    async def _ask_again(self) -> None:
        """Replies may have been popped and lost. A repeated entry starts nothing new."""
        for invocation, letter in list(self._waiting.items()):
            if not letter.repeatable:
                del self._waiting[invocation]
                letter.settle(Unreachable("Redis went away. The answer may have been recorded."))
        earlier = dict(self._waiting)
        await self.send(list(earlier.values()))
        for invocation in earlier:
            del self._waiting[invocation]

    def _fail(self, error: Unreachable) -> None:
        while self._waiting:
            self._waiting.popitem()[1].settle(error)

    def _passes(self, error: Exception) -> bool:
        if isinstance(error, exceptions.AuthenticationError):
            return False
        return self._address.is_redirect(error) or is_passing(error)

    def _explain(self, error: Exception) -> Unreachable:
        cause = " ".join(str(error).split())
        if isinstance(error, exceptions.ConnectionError) and PRIVATE_URL.exists():
            cause += (
                " A folder's private Redis runs only while `python -m workers` or the like does."
            )
        return Unreachable(f"Cannot use Redis at {self._address.name}: {cause}")


class Channels:
    """To all the shards of an engine."""

    def __init__(self, url: str) -> None:
        try:
            self._each = [Channel(Address(url, shard)) for shard in range(Address(url).shards)]
        except ValueError as error:
            raise Unreachable(str(error)) from None

    async def send(self, letters: Sequence[Letter]) -> None:
        """Returns once the entries are stored."""
        piles: defaultdict[int, list[Letter]] = defaultdict(list)
        for letter in letters:
            piles[shard_of(letter.id, len(self._each))].append(letter)
        for shard, pile in piles.items():
            await self._each[shard].send(pile)

    async def close(self) -> None:
        for channel in self._each:
            await channel.close()
