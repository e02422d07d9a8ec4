"""The client's Redis connections: they add stream entries, and read the replies to them."""

import asyncio
import secrets
import weakref
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import islice
from time import monotonic
from typing import Any

import msgspec
from redis import exceptions

from stele.client import redis_url
from stele.errors import ClientError, Rejected, Unreachable
from stele_core.redis.address import MOVE_SECONDS, Address
from stele_core.redis.connection import RawConnection
from stele_core.redis.replication import Command, ReplicatedConnection
from stele_core.redis.sharding import shard_of
from stele_core.redis.stream_reader import Execute, StreamReader
from stele_core.redis.transient import is_transient

BLOCK_SECONDS = 5
BATCH_SIZE = 500
# The pause between pops when 10,000 replies are due. Each pop costs Redis an fsync.
GATHER_SECONDS = 0.02
RETRY_SECONDS = 2.0  # how long a send retries while Redis cannot be reached


class Reply(msgspec.Struct):
    """What the engine pushes on a reply list."""

    id: str | None
    invocation: str
    outcome: dict[str, Any]
    function: str | None = None
    traceback: str = ""
    action: str | None = None  # only for a question, such as a `status`


class _Stored(msgspec.Struct):
    """The fields of a stored execution that a client reads."""

    name: str | None = None  # of its function
    merged_into: str | None = None


_decode = msgspec.json.Decoder(Reply).decode


class PendingRequest:
    """An entry for the invocations stream, and its reply once that has arrived.

    Sending it twice is safe. A reply is dropped if nothing refers to its request any more.
    """

    __slots__ = (
        "__weakref__",
        "action",
        "answer",
        "arrived",
        "fields",
        "id",
        "invocation",
        "siblings",
    )

    def __init__(self, action: str, id: str, *fields: str | bytes) -> None:
        self.action = action
        self.id = id
        named = () if action == "submit" else ("action", action)
        subject = () if action == "list" else ("id", id)
        self.fields = (*subject, *named, *fields)  # names and values in turn
        self.invocation: str | None = None  # the id of its entry, once that is stored
        self.answer: Reply | ClientError | None = None
        self.arrived: asyncio.Event | None = None
        # For an `await`: the requests that wait for the same execution. This keeps that map alive.
        self.siblings: _RequestsByInvocation | None = None

    def repeats(self, earlier: "PendingRequest") -> bool:
        """Whether it asks for the same as an earlier request, which may be of another span."""
        return self._untraced_fields() == earlier._untraced_fields()

    def _untraced_fields(self) -> list[tuple[str | bytes, str | bytes]]:
        pairs = zip(self.fields[::2], self.fields[1::2], strict=True)
        return [(name, value) for name, value in pairs if name != "traceparent"]

    def resolve(self, answer: Reply | ClientError) -> None:
        self.answer = answer
        if self.arrived:
            self.arrived.set()

    async def reply(self) -> Reply:
        if self.answer is None:
            self.arrived = self.arrived or asyncio.Event()
            await self.arrived.wait()
        if not isinstance(self.answer, Reply):
            raise self.answer or Unreachable()
        return self.answer


_RequestsByInvocation = weakref.WeakValueDictionary[str, PendingRequest]


class Channel:
    """Sends requests to one shard, and reads all their replies on one connection.

    `first` is the channel to shard 0, or None if this is that channel.
    """

    def __init__(self, address: Address, first: "Channel | None") -> None:
        self._address = address
        self._first = first
        pool = address.pool(2)
        self._send_connection = ReplicatedConnection(address, RawConnection(pool.make_connection()))
        self._reply_connection = ReplicatedConnection(
            address, RawConnection(pool.make_connection())
        )
        self._send_lock = asyncio.Lock()
        self._unsent: dict[PendingRequest, None] = {}  # in the order of the calls
        # Held through retries, or a later request could overtake one whose connection was lost.
        self._order_lock = asyncio.Lock()
        self._has_checked_shards = False
        self._stream = f"{address.tag}:invocations"
        # Two reply lists, as an acknowledgement has an execution's id and looks like its outcome.
        outcomes = secrets.token_hex(12)
        acknowledgements = secrets.token_hex(12)
        # Questions share the list of outcomes, so that an answer follows a submit's rejection.
        self._reply_to = dict.fromkeys(("submit", "await", "status", "stream", "list"), outcomes)
        self._reply_to |= {
            "cancel": acknowledgements,
            "stub": acknowledgements,
            "send": acknowledgements,
        }
        self._outcomes = f"{address.tag}:reply:{outcomes}".encode()
        self._acknowledgements = f"{address.tag}:reply:{acknowledgements}".encode()
        self._waiting = _RequestsByInvocation()  # by invocation
        self._awaits = weakref.WeakValueDictionary[str, _RequestsByInvocation]()  # by execution
        self._sending: set[asyncio.Future[None]] = set()
        self._reader: asyncio.Task[None] | None = None
        self._last_submit: str | None = None  # the id of its entry
        self._pages_connection = ReplicatedConnection(
            address, RawConnection(pool.make_connection())
        )
        self._changes_connection = RawConnection(pool.make_connection())
        # Pages are read as writes, so that no item is seen before the replicas have it.
        fetch = partial(self._until_answered, partial(self._pages_connection.write, matters=any))
        block = partial(self._until_answered, self._changes_connection.call_each)
        self.streams = StreamReader(address, fetch, block)

    def question(self, action: str, id: str, *fields: str | bytes) -> PendingRequest:
        """Return a request that is answered only after this channel's latest submit is handled."""
        after = ("after", self._last_submit) if self._last_submit else ()
        return PendingRequest(action, id, *after, *fields)

    async def stored_id(self, id: str) -> str | None:
        """Return the id that an execution is stored under, which a debounce may have changed."""
        record = await self._record(id)
        return None if record is None else record.merged_into or id

    async def stored_function(self, id: str) -> str | None:
        """Return the name of an execution's function, if its record has that."""
        record = await self._record(id)
        return None if record is None else record.name

    async def _record(self, id: str) -> _Stored | None:
        [stored] = await self._execute([("GET", f"{self._address.tag}:x:{id}")])
        if stored is None:
            return None
        record = msgspec.msgpack.decode(stored, type=_Stored | list)  # a step may be a list
        return record if isinstance(record, _Stored) else _Stored()

    async def state(self, stored_id: str) -> bytes | None:
        [state] = await self._execute([("GET", f"{self._address.tag}:state:{stored_id}")])
        return state

    async def send(self, requests: Sequence[PendingRequest]) -> None:
        """Add the entries, and return once the primary and its in-sync replicas have them."""
        for start in range(0, len(requests), BATCH_SIZE):
            await self._add_in_order(requests[start : start + BATCH_SIZE])
            if self._reader is None or self._reader.done():
                self._reader = asyncio.create_task(self._read())

    async def close(self) -> None:
        while self._reader and self._reader.cancel():
            await asyncio.wait([self._reader], timeout=0.1)
        self._fail(Unreachable("The client was closed."))
        await self._send_connection.close()
        await self._reply_connection.close()
        await self.streams.close(Unreachable("The client was closed."))
        await self._pages_connection.close()
        await self._changes_connection.close()

    async def _add_in_order(self, requests: Sequence[PendingRequest]) -> None:
        """Add the entries after those of earlier calls. Calls that wait share a round trip."""
        began = monotonic()
        self._unsent |= dict.fromkeys(requests)
        try:
            async with self._order_lock:
                while requests[-1] in self._unsent:
                    batch = list(islice(self._unsent, BATCH_SIZE))
                    await self._add(batch, began)
                    self._dequeue(batch)
        finally:
            self._dequeue(requests)

    def _dequeue(self, requests: Sequence[PendingRequest]) -> None:
        for request in requests:
            self._unsent.pop(request, None)

    async def _add(self, requests: Sequence[PendingRequest], began: float) -> None:
        commands: list[Command] = [
            ("XADD", self._stream, "*", *request.fields, "reply_to", self._reply_to[request.action])
            for request in requests
        ]
        sent = asyncio.get_running_loop().create_future()
        self._sending.add(sent)
        try:
            for request, added in zip(requests, await self._execute(commands, began), strict=True):
                invocation = added.decode()
                request.invocation = invocation
                self._waiting[invocation] = request
                if request.action == "submit":
                    self._last_submit = invocation
                elif request.action == "await":
                    request.siblings = self._awaits.setdefault(request.id, _RequestsByInvocation())
                    request.siblings[invocation] = request
        finally:
            self._sending.remove(sent)
            sent.set_result(None)

    async def _execute(self, commands: list[Command], began: float | None = None) -> list[bytes]:
        """Run commands, and retry them for a while from when the caller `began`."""
        began = began or monotonic()
        wait = 0.05
        while True:
            try:
                async with self._send_lock:
                    if await self._send_connection.connect() or not self._has_checked_shards:
                        await self._check_shards()
                    return await self._send_connection.write(commands) if commands else []
            except exceptions.RedisError as error:
                is_moving = self._address.is_moving(error) or self._address.can_move
                retry_seconds = MOVE_SECONDS if is_moving else RETRY_SECONDS
                is_late = monotonic() - began > retry_seconds and not self._may_be_starting()
                if is_late or not self._is_retryable(error):
                    raise self._explain(error) from None
                wait = min(2 * wait, 0.5)
                await asyncio.sleep(wait)

    async def _until_answered(self, execute: Execute, commands: list[Command]) -> list[Any]:
        """Run reads for someone who follows a stream, and so outlasts a restart of Redis."""
        while True:
            try:
                return await execute(commands)
            except exceptions.RedisError as error:
                if not self._is_retryable(error):
                    raise self._explain(error) from None
                await asyncio.sleep(0.25)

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
        """Return the engine's number of shards, or None if it has not written to this one."""
        format, shards = await self._send_connection.read(
            "HMGET", f"{self._address.tag}:meta", "format", "shards"
        )
        return int(shards or 1) if format else None

    async def _claim_shards(self) -> int:
        """Fix the number of shards before any engine exists. Return the number that holds."""
        address = self._address
        claim = "SET", f"{address.tag}:shards", address.shards, "NX", "GET"
        [earlier] = await self._send_connection.write([claim])
        # An engine that was created in the meantime has not seen the claim.
        return await self._stored_shards() or int(earlier or address.shards)

    async def _read(self) -> None:
        """Pop and deliver replies, even while nobody waits, so that none pile up in Redis."""
        lists = self._acknowledgements, self._outcomes
        pop = "BLMPOP", BLOCK_SECONDS, len(lists), *lists, "LEFT", "COUNT", BATCH_SIZE
        interrupted = False
        while True:
            try:
                if interrupted:
                    await self._resend_unanswered()
                    interrupted = False
                # Sent as a write, so that no reply is seen before replicas have what it reports.
                [popped] = await self._reply_connection.write([pop], matters=any)
            except Rejected as error:
                return self._fail(error)
            except (exceptions.RedisError, Unreachable) as error:
                if isinstance(error, exceptions.RedisError) and not self._is_retryable(error):
                    return self._fail(self._explain(error))
                interrupted |= not self._address.is_redirect(error)  # a redirect pops nothing
                await asyncio.sleep(0.25)
                continue
            if popped:
                name, texts = popped
                await self._deliver([_decode(text) for text in texts], name == self._outcomes)
                if len(self._waiting) > BATCH_SIZE > len(texts):
                    await asyncio.sleep(GATHER_SECONDS * min(len(self._waiting) / 10_000, 1))

    async def _deliver(self, replies: list[Reply], are_outcomes: bool) -> None:
        if self._sending and any(reply.invocation not in self._waiting for reply in replies):
            await asyncio.wait(self._sending)  # a reply can overtake its XADD's own answer
        for reply in replies:
            if request := self._waiting.pop(reply.invocation, None):
                request.resolve(reply)
        if are_outcomes and self._awaits:
            for reply in replies:
                self._resolve_awaits(reply)

    def _resolve_awaits(self, reply: Reply) -> None:
        """Resolve every `await` for an execution, as the engine sends one reply for them all."""
        if reply.id is None or reply.action or "rejected" in reply.outcome:
            return
        for invocation, request in list(self._awaits.pop(reply.id, {}).items()):
            self._waiting.pop(invocation, None)
            if request.answer is None:
                request.resolve(reply)

    async def _resend_unanswered(self) -> None:
        """Resend the unanswered requests, whose replies may have been lost with a connection."""
        earlier = dict(self._waiting)
        self._waiting.clear()
        try:
            await self.send(list(dict.fromkeys(earlier.values())))
        except BaseException:
            self._waiting.update(earlier)
            raise

    def _fail(self, error: ClientError) -> None:
        while self._waiting:
            self._waiting.popitem()[1].resolve(error)

    def _may_be_starting(self) -> bool:
        return redis_url.may_be_starting(self._address.name)

    def _is_retryable(self, error: Exception) -> bool:
        if isinstance(error, exceptions.AuthenticationError):
            return False
        return self._address.is_redirect(error) or is_transient(error)

    def _explain(self, error: Exception) -> Unreachable:
        cause = " ".join(str(error).split())
        if isinstance(error, exceptions.NoPermissionError):
            cause = (
                f"{cause.rstrip('.')}. Give this user the rights that "
                "docs/reference/invoking.md lists. A "
                "client needs them to wait for replicas, to check the number of shards, and to "
                "read state and streams."
            )
        elif isinstance(error, exceptions.ConnectionError) and redis_url.PRIVATE_URL.exists():
            cause += (
                " A folder's private Redis runs only while `python -m workers` or the like does."
            )
        return Unreachable(f"Cannot use Redis at {self._address.name}: {cause}")


class Channels:
    """Routes each request to the channel of its execution's shard."""

    def __init__(self, url: str) -> None:
        try:
            address = Address(url)
        except ValueError as error:
            raise Unreachable(str(error)) from None
        self._url = url
        first = Channel(address, None)
        self._by_shard = [
            first,
            *(Channel(Address(url, n), first) for n in range(1, address.shards)),
        ]

    @property
    def shards(self) -> int:
        return len(self._by_shard)

    def of(self, id: str) -> Channel:
        return self._by_shard[shard_of(id, len(self._by_shard))]

    async def send(self, requests: Sequence[PendingRequest]) -> None:
        """Returns once the entries are stored."""
        redis_url.check_allowed(self._url)
        batches: defaultdict[int, list[PendingRequest]] = defaultdict(list)
        for request in requests:
            batches[shard_of(request.id, len(self._by_shard))].append(request)
        for shard, batch in batches.items():
            await self._by_shard[shard].send(batch)

    async def close(self) -> None:
        for channel in self._by_shard:
            await channel.close()
