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

from stele.errors import ClientError, Rejected, Unreachable
from stele_core.redis.address import MOVE_SECONDS, Address, is_transient, shard_of
from stele_core.redis.connection import RawConnection
from stele_core.redis.replication import Command, ReplicatedConnection

PRIVATE_URL = Path(".stele/url")
BLOCK_SECONDS = 5
AT_ONCE = 500
GATHER_SECONDS = 0.02  # for more replies while 10,000 are due, as each pop costs Redis an fsync
RETRY_SECONDS = 2.0  # that a send keeps trying a Redis that is away


class _Reply(msgspec.Struct):
    id: str | None
    invocation: str
    outcome: dict[str, Any]


_decode = msgspec.json.Decoder(_Reply).decode


class PendingRequest:
    """One entry, which is safe to send twice, and its reply.

    The reply is dropped once nobody holds this.
    """

    __slots__ = ("__weakref__", "action", "arrived", "fields", "id", "outcome", "siblings")

    def __init__(self, action: str, id: str, *fields: str | bytes) -> None:
        self.action, self.id = action, id
        named = () if action == "submit" else ("action", action)
        self.fields = ("id", id, *named, *fields)  # names and values in turn
        self.outcome: dict[str, Any] | ClientError | None = None
        self.arrived: asyncio.Event | None = None
        # For an `await`: all that wait for the same execution, by invocation.
        self.siblings: _Letters | None = None

    def settle(self, outcome: dict[str, Any] | ClientError) -> None:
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


_Letters = weakref.WeakValueDictionary[str, PendingRequest]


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
    """To one shard. `first` is the channel to the first shard, unless this is it."""

    def __init__(self, address: Address, first: "Channel | None") -> None:
        self._address, self._first = address, first
        pool = address.pool(2)
        self._out = ReplicatedConnection(address, RawConnection(pool.make_connection()))
        self._in = ReplicatedConnection(address, RawConnection(pool.make_connection()))
        self._turn = asyncio.Lock()  # to send
        self._has_checked_shards = False
        self._stream = f"{address.tag}:invocations"
        # Two reply lists, as an acknowledgement has an execution's id and looks like its outcome.
        outcomes, acknowledgements = secrets.token_hex(12), secrets.token_hex(12)
        self._reply_to = {"submit": outcomes, "await": outcomes}
        self._reply_to |= {"cancel": acknowledgements, "stub": acknowledgements}
        self._outcomes = f"{address.tag}:reply:{outcomes}".encode()
        self._acknowledgements = f"{address.tag}:reply:{acknowledgements}".encode()
        self._waiting = _Letters()  # by invocation
        self._awaits = weakref.WeakValueDictionary[str, _Letters]()  # by execution
        self._sending: set[asyncio.Future[None]] = set()
        self._reader: asyncio.Task[None] | None = None

    async def send(self, requests: Sequence[PendingRequest]) -> None:
        """Returns once the entries are stored, on every replica that is in step too."""
        for start in range(0, len(requests), AT_ONCE):
            await self._add(requests[start : start + AT_ONCE])
            if self._reader is None or self._reader.done():
                self._reader = asyncio.create_task(self._read())

    async def close(self) -> None:
        while self._reader and self._reader.cancel():
            await asyncio.wait([self._reader], timeout=0.1)
        self._fail(Unreachable("The client was closed."))
        await self._out.close()
        await self._in.close()

    async def _add(self, requests: Sequence[PendingRequest]) -> None:
        commands: list[Command] = [
            ("XADD", self._stream, "*", *it.fields, "reply_to", self._reply_to[it.action])
            for it in requests
        ]
        self._sending.add(sent := asyncio.get_running_loop().create_future())
        try:
            for request, added in zip(requests, await self._execute(commands), strict=True):
                invocation = added.decode()
                self._waiting[invocation] = request
                if request.action == "await":
                    request.siblings = self._awaits.setdefault(request.id, _Letters())
                    request.siblings[invocation] = request
        finally:
            self._sending.remove(sent)
            sent.set_result(None)

    async def _execute(self, commands: list[Command]) -> list[bytes]:
        began, wait = monotonic(), 0.05
        while True:
            try:
                async with self._turn:
                    if await self._out.connect() or not self._has_checked_shards:
                        await self._check_shards()
                    return await self._out.write(commands) if commands else []
            except exceptions.RedisError as error:
                is_moving = self._address.is_moving(error) or self._address.can_move
                patience = MOVE_SECONDS if is_moving else RETRY_SECONDS
                if not self._passes(error) or monotonic() - began > patience:
                    raise self._explain(error) from None
                await asyncio.sleep(wait := min(2 * wait, 0.5))

    async def _check_shards(self) -> None:
        """Raises if the engine has another number of shards, as entries would go astray."""
        self._has_checked_shards = False
        try:
            shards = await self._stored_shards()
            if shards is None and self._first is not None:
                await self._first._execute([])  # the first shard exists under any number
            elif shards is None:
                shards = await self._claim_shards()
        except exceptions.NoPermissionError:
            # With too few shards every entry is at least read, and rejected if it is misplaced.
            if self._address.shards > 1:
                raise
            shards = None
        if shards not in (None, self._address.shards):
            raise Rejected(
                "wrong_shard",
                f"The engine at {self._address.name} has shards={shards}, and this client's URL "
                f"has shards={self._address.shards}. End the URL with ?shards={shards}.",
            )
        self._has_checked_shards = True

    async def _stored_shards(self) -> int | None:
        """The engine's number of shards, if a worker or a deploy has written to this shard."""
        format, shards = await self._out.read(
            "HMGET", f"{self._address.tag}:meta", "format", "shards"
        )
        return int(shards or 1) if format else None

    async def _claim_shards(self) -> int:
        """Before there is an engine, the first client fixes the number. Returns what it is."""
        address = self._address
        claim = "SET", f"{address.tag}:shards", address.shards, "NX", "GET"
        [earlier] = await self._out.write([claim])
        # An engine that was created in the meantime has not seen the claim.
        return await self._stored_shards() or int(earlier or address.shards)

    async def _read(self) -> None:
        """Runs even while nobody waits, or unwanted replies would pile up in Redis."""
        lists = self._acknowledgements, self._outcomes
        pop = "BLMPOP", BLOCK_SECONDS, len(lists), *lists, "LEFT", "COUNT", AT_ONCE
        interrupted = False
        while True:
            try:
                if interrupted:
                    await self._ask_again()
                    interrupted = False
                # As a write, so that no reply is seen before the replicas have its cause.
                [popped] = await self._in.write([pop], matters=any)
            except Rejected as error:
                return self._fail(error)
            except (exceptions.RedisError, Unreachable) as error:
                if isinstance(error, exceptions.RedisError) and not self._passes(error):
                    return self._fail(self._explain(error))
                interrupted |= not self._address.is_redirect(error)  # which popped nothing
                await asyncio.sleep(0.25)
                continue
            if popped:
                name, texts = popped
                await self._deliver([_decode(text) for text in texts], name == self._outcomes)
                if len(self._waiting) > AT_ONCE > len(texts):
                    await asyncio.sleep(GATHER_SECONDS * min(len(self._waiting) / 10_000, 1))

    async def _deliver(self, replies: list[_Reply], are_outcomes: bool) -> None:
        if self._sending and any(reply.invocation not in self._waiting for reply in replies):
            await asyncio.wait(self._sending)  # a reply can overtake its XADD's own answer
        for reply in replies:
            if request := self._waiting.pop(reply.invocation, None):
                request.settle(reply.outcome)
        if are_outcomes and self._awaits:
            for reply in replies:
                self._settle_awaits(reply)

    def _settle_awaits(self, reply: _Reply) -> None:
        """The engine sends one reply for all of a client's `await` entries for an execution."""
        if reply.id is None or "rejected" in reply.outcome:
            return
        for invocation, request in list(self._awaits.pop(reply.id, {}).items()):
            self._waiting.pop(invocation, None)
            if request.outcome is None:
                request.settle(reply.outcome)

    async def _ask_again(self) -> None:
        """Replies may have been popped and lost. A repeated entry starts nothing new."""
        earlier = dict(self._waiting)
        self._waiting.clear()
        try:
            await self.send(list(dict.fromkeys(earlier.values())))
        except BaseException:
            self._waiting.update(earlier)
            raise

    def _fail(self, error: ClientError) -> None:
        while self._waiting:
            self._waiting.popitem()[1].settle(error)

    def _passes(self, error: Exception) -> bool:
        if isinstance(error, exceptions.AuthenticationError):
            return False
        return self._address.is_redirect(error) or is_transient(error)

    def _explain(self, error: Exception) -> Unreachable:
        cause = " ".join(str(error).split())
        if isinstance(error, exceptions.NoPermissionError):
            cause = (
                f"{cause.rstrip('.')}. Give this user the rights that docs/invoking.md lists. A "
                "client needs them to wait for replicas and to check the number of shards."
            )
        elif isinstance(error, exceptions.ConnectionError) and PRIVATE_URL.exists():
            cause += (
                " A folder's private Redis runs only while `python -m workers` or the like does."
            )
        return Unreachable(f"Cannot use Redis at {self._address.name}: {cause}")


class Channels:
    """To all the shards of an engine."""

    def __init__(self, url: str) -> None:
        try:
            address = Address(url)
        except ValueError as error:
            raise Unreachable(str(error)) from None
        first = Channel(address, None)
        self._each = [first, *(Channel(Address(url, n), first) for n in range(1, address.shards))]

    async def send(self, requests: Sequence[PendingRequest]) -> None:
        """Returns once the entries are stored."""
        piles: defaultdict[int, list[PendingRequest]] = defaultdict(list)
        for request in requests:
            piles[shard_of(request.id, len(self._each))].append(request)
        for shard, pile in piles.items():
            await self._each[shard].send(pile)

    async def close(self) -> None:
        for channel in self._each:
            await channel.close()
