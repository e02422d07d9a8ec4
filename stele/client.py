"""Invoke Stele's functions from Python, over the public Redis contract."""

import asyncio
import os
import threading
import time
from collections.abc import Coroutine, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, Self, TypeVar

import msgspec

from stele.channel import Channels, Letter, find_url
from stele.errors import Failed, Rejected

T = TypeVar("T")
Params = Sequence[Any] | Mapping[str, Any] | None
Outcome = dict[str, Any]

_encode = msgspec.json.encode
_CROCKFORD = b"0123456789ABCDEFGHJKMNPQRSTVWXYZ"


class AsyncExecution:
    """An execution that was submitted. It runs whether or not anyone waits for it."""

    __slots__ = ("_letter", "id")

    def __init__(self, id: str, letter: Letter) -> None:
        self.id, self._letter = id, letter

    async def outcome(self, timeout: float | None = None) -> Outcome:
        """Wait for `{"ok": …}`, `{"err": …}` or `{"rejected": …}`, or raise `TimeoutError`."""
        if timeout is None:
            return await self._letter.reply()
        async with asyncio.timeout(timeout):
            return await self._letter.reply()

    async def result(self, timeout: float | None = None) -> Any:
        """Wait for the value. Raises `Failed` or `Rejected` for any other outcome."""
        return _value(self.id, await self.outcome(timeout))


class AsyncClient:
    """`url` defaults to STELE_REDIS_URL, and then to this folder's private Redis."""

    def __init__(self, url: str | None = None) -> None:
        self._channel = Channels(find_url(url))

    async def submit(
        self,
        function: str,
        params: Params = None,
        *,
        id: str | None = None,
        at: datetime | None = None,
    ) -> AsyncExecution:
        """Returns once the invocation is stored. Sending the same `id` again starts nothing."""
        ids = None if id is None else [id]
        return (await self.submit_many(function, [params], ids=ids, at=at))[0]

    async def submit_many(
        self,
        function: str,
        params: Iterable[Params],
        *,
        ids: Iterable[str] | None = None,
        at: datetime | None = None,
    ) -> list[AsyncExecution]:
        """One execution for each item of `params`, in few round trips."""
        shared = ["function", function]
        if at is not None:
            if at.utcoffset() is None:
                raise ValueError("`at` needs a time zone, as in datetime.now(UTC).")
            shared += "at", str(round(at.timestamp() * 1000))
        encoded = [() if item is None else ("params", _encode(item)) for item in params]
        # Chosen before the first send, so that sending again is safe.
        chosen = _new_ids(len(encoded)) if ids is None else list(ids)
        letters = [Letter(id, *shared, *item) for item, id in zip(encoded, chosen, strict=True)]
        await self._channel.send(letters)
        return [AsyncExecution(id, letter) for id, letter in zip(chosen, letters, strict=True)]

    async def call(
        self,
        function: str,
        params: Params = None,
        *,
        id: str | None = None,
        timeout: float | None = None,
    ) -> Any:
        """Submit, and wait for the value."""
        return await (await self.submit(function, params, id=id)).result(timeout)

    async def execution(self, id: str) -> AsyncExecution:
        """One that was submitted earlier, by anyone."""
        return await self._act("await", id)

    async def cancel(self, id: str, *, timeout: float | None = None) -> None:
        """Cancel an execution or a delay. Returns once that is recorded."""
        await (await self._act("cancel", id)).result(timeout)

    async def stub(
        self,
        id: str,
        outcome: Outcome,
        *,
        join_set: str | None = None,
        timeout: float | None = None,
    ) -> None:
        """Answer the stub `id` or, given `join_set`, that set's next in the workflow `id`."""
        named = () if join_set is None else ("join_set", join_set)
        await (await self._act("stub", id, "outcome", _encode(outcome), *named)).result(timeout)

    async def close(self) -> None:
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _act(self, action: str, id: str, *fields: str | bytes) -> AsyncExecution:
        letter = Letter(id, "action", action, *fields)
        await self._channel.send([letter])
        return AsyncExecution(id, letter)


class Execution:
    """An `AsyncExecution` that blocks."""

    __slots__ = ("_client", "_inner", "id")

    def __init__(self, client: "Client", inner: AsyncExecution) -> None:
        self.id, self._client, self._inner = inner.id, client, inner

    def outcome(self, timeout: float | None = None) -> Outcome:
        if isinstance(arrived := self._inner._letter.outcome, dict):
            return arrived
        return self._client._wait(self._inner.outcome(timeout))

    def result(self, timeout: float | None = None) -> Any:
        return _value(self.id, self.outcome(timeout))


class Client:
    """An `AsyncClient` that blocks. Threads may share it, and it survives a fork."""

    def __init__(self, url: str | None = None) -> None:
        self._url = find_url(url)
        self._lock = threading.Lock()
        self._inner = AsyncClient(self._url)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._pid = os.getpid()

    def submit(
        self,
        function: str,
        params: Params = None,
        *,
        id: str | None = None,
        at: datetime | None = None,
    ) -> Execution:
        return Execution(self, self._wait(self._async.submit(function, params, id=id, at=at)))

    def submit_many(
        self,
        function: str,
        params: Iterable[Params],
        *,
        ids: Iterable[str] | None = None,
        at: datetime | None = None,
    ) -> list[Execution]:
        # Listed here, as a lazy query must be run on its caller's thread.
        params, ids = list(params), None if ids is None else list(ids)
        submitted = self._wait(self._async.submit_many(function, params, ids=ids, at=at))
        return [Execution(self, inner) for inner in submitted]

    def call(
        self,
        function: str,
        params: Params = None,
        *,
        id: str | None = None,
        timeout: float | None = None,
    ) -> Any:
        return self.submit(function, params, id=id).result(timeout)

    def execution(self, id: str) -> Execution:
        return Execution(self, self._wait(self._async.execution(id)))

    def cancel(self, id: str, *, timeout: float | None = None) -> None:
        self._wait(self._async.cancel(id, timeout=timeout))

    def stub(
        self,
        id: str,
        outcome: Outcome,
        *,
        join_set: str | None = None,
        timeout: float | None = None,
    ) -> None:
        self._wait(self._async.stub(id, outcome, join_set=join_set, timeout=timeout))

    def close(self) -> None:
        if self._loop and self._pid == os.getpid():
            self._wait(self._inner.close())
            self._loop.call_soon_threadsafe(self._loop.stop)
        self._inner, self._loop = AsyncClient(self._url), None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def _async(self) -> AsyncClient:
        if self._pid != os.getpid():  # the thread did not survive the fork
            # Kept from the collector, which would shut down sockets that the parent still uses.
            _INHERITED.append((self._inner, self._loop))
            Client.__init__(self, self._url)
        return self._inner

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(
                    target=_serve, args=[self._loop], name="stele", daemon=True
                ).start()
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()


_INHERITED: list[object] = []


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    loop.run_forever()
    loop.close()


def _value(id: str, outcome: Outcome) -> Any:
    if "ok" in outcome:
        return outcome["ok"]
    raise Rejected(**outcome["rejected"]) if "rejected" in outcome else Failed(id, outcome)


def _new_ids(count: int) -> list[str]:
    """`E_` and a ULID each."""
    now = time.time_ns() // 1_000_000
    stamp = bytes(_CROCKFORD[now >> shift & 31] for shift in range(45, -1, -5)).decode()
    entropy = os.urandom(16 * count).translate(_CROCKFORD * 8).decode()
    return [f"E_{stamp}{entropy[at : at + 16]}" for at in range(0, len(entropy), 16)]
