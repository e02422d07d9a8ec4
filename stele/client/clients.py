"""Invoke Stele's functions from Python, over the public Redis contract."""

import asyncio
import os
import secrets
import threading
import weakref
from collections.abc import Coroutine, Iterable
from typing import Any, Self, TypeVar

from stele.client.arguments import (
    CallDeadline,
    Params,
    Time,
    Timeout,
    check_text,
    encode_params,
    encode_time,
)
from stele.client.channel import Channels, PendingRequest, find_url
from stele.errors import Failed, Rejected
from stele_core.exact_json import encode
from stele_core.ids import generate_many

T = TypeVar("T")
Outcome = dict[str, Any]

MAX_REMEMBERED_CALLS = 100


class AsyncExecution:
    """An execution that was submitted. It runs whether or not anyone waits for it."""

    __slots__ = ("_request", "id")

    def __init__(self, id: str, request: PendingRequest) -> None:
        self.id = id
        self._request = request

    async def outcome(self, timeout: Timeout = None) -> Outcome:
        """Wait for `{"ok": …}`, `{"err": …}` or `{"rejected": …}`, or raise `TimeoutError`."""
        if timeout is None:
            return await self._request.reply()
        return await _reply(self._request, CallDeadline(timeout))

    async def result(self, timeout: Timeout = None) -> Any:
        """Wait for the value. Raises `Failed` or `Rejected` for any other outcome."""
        return _value(self.id, await self.outcome(timeout))


class AsyncClient:
    """Invokes functions and waits for their outcomes, from asyncio code.

    `url` defaults to STELE_REDIS_URL, and then to this folder's private Redis.
    """

    def __init__(self, url: str | None = None) -> None:
        self._channels = Channels(find_url(url))
        # Calls that timed out, by id. A loop that repeats one leaves one waiter in Redis, not many.
        self._unanswered_calls: dict[str, PendingRequest] = {}

    async def submit(
        self,
        function: str,
        params: Params = None,
        *,
        id: str | None = None,
        at: Time | None = None,
    ) -> AsyncExecution:
        """Start an execution, and return once the invocation is stored.

        Sending the same `id` again starts nothing.
        """
        ids = None if id is None else [id]
        return (await self.submit_many(function, [params], ids=ids, at=at))[0]

    async def submit_many(
        self,
        function: str,
        params: Iterable[Params],
        *,
        ids: Iterable[str] | None = None,
        at: Time | None = None,
    ) -> list[AsyncExecution]:
        """Start one execution for each item of `params`, in few round trips."""
        requests = _submissions(function, params, ids, at)
        await self._channels.send(requests)
        return [AsyncExecution(request.id, request) for request in requests]

    async def call(
        self,
        function: str,
        params: Params = None,
        *,
        id: str | None = None,
        timeout: Timeout = None,
    ) -> Any:
        """Submit, and wait for the value."""
        deadline = CallDeadline(timeout)
        [request] = _submissions(function, [params], None if id is None else [id], None)
        earlier = self._unanswered_calls.pop(request.id, None)
        if earlier and earlier.outcome is None and earlier.fields == request.fields:
            request = earlier
        else:
            await self._channels.send([request])
        try:
            return _value(request.id, await _reply(request, deadline))
        finally:
            if id is not None and request.outcome is None:
                self._remember(request)

    async def execution(self, id: str) -> AsyncExecution:
        """Return a handle to an execution that any client submitted earlier."""
        request = PendingRequest("await", check_text(id, "id"))
        await self._channels.send([request])
        return AsyncExecution(request.id, request)

    async def cancel(self, id: str, *, timeout: Timeout = None) -> None:
        """Cancel an execution or a delay. Returns once that is recorded."""
        await self._send_and_wait(
            PendingRequest("cancel", check_text(id, "id")), CallDeadline(timeout)
        )

    async def stub(
        self,
        id: str,
        outcome: Outcome,
        *,
        join_set: str | None = None,
        key: str | None = None,
        timeout: Timeout = None,
    ) -> None:
        """Answer the stub `id` or, given `join_set`, that set's next in the workflow `id`.

        An answer that equals an earlier one to the same set is refused as a repeat, unless each
        has its own `key`. Sending the same `key` and outcome again has no effect.
        """
        fields: list[str | bytes] = ["outcome", encode(outcome, "outcome")]
        if join_set is not None:
            fields += "join_set", check_text(join_set, "join_set")
        if key is not None:
            fields += "key", check_text(key, "key")
        elif join_set is not None:
            # Lets the engine tell our resend after a lost reply from a caller's second answer.
            fields += "delivery", secrets.token_hex(12)
        await self._send_and_wait(
            PendingRequest("stub", check_text(id, "id"), *fields), CallDeadline(timeout)
        )

    async def close(self) -> None:
        await self._channels.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _send_and_wait(self, request: PendingRequest, deadline: CallDeadline) -> None:
        await self._channels.send([request])
        _value(request.id, await _reply(request, deadline))

    def _remember(self, request: PendingRequest) -> None:
        self._unanswered_calls[request.id] = request
        if len(self._unanswered_calls) > MAX_REMEMBERED_CALLS:
            del self._unanswered_calls[next(iter(self._unanswered_calls))]


class Execution:
    """The blocking form of `AsyncExecution`."""

    __slots__ = ("_client", "_inner", "id")

    def __init__(self, client: "Client", inner: AsyncExecution) -> None:
        self.id = inner.id
        self._client = client
        self._inner = inner

    def outcome(self, timeout: Timeout = None) -> Outcome:
        if isinstance(arrived := self._inner._request.outcome, dict):
            return arrived
        return self._client._wait(self._inner.outcome(timeout))

    def result(self, timeout: Timeout = None) -> Any:
        return _value(self.id, self.outcome(timeout))


class Client:
    """The blocking form of `AsyncClient`. Threads may share it, and it survives a fork."""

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
        at: Time | None = None,
    ) -> Execution:
        return Execution(self, self._wait(self._async.submit(function, params, id=id, at=at)))

    def submit_many(
        self,
        function: str,
        params: Iterable[Params],
        *,
        ids: Iterable[str] | None = None,
        at: Time | None = None,
    ) -> list[Execution]:
        # Listed here, as a lazy query must be run on its caller's thread.
        params = list(params)
        ids = None if ids is None else list(ids)
        submitted = self._wait(self._async.submit_many(function, params, ids=ids, at=at))
        return [Execution(self, inner) for inner in submitted]

    def call(
        self,
        function: str,
        params: Params = None,
        *,
        id: str | None = None,
        timeout: Timeout = None,
    ) -> Any:
        return self._wait(self._async.call(function, params, id=id, timeout=timeout))

    def execution(self, id: str) -> Execution:
        return Execution(self, self._wait(self._async.execution(id)))

    def cancel(self, id: str, *, timeout: Timeout = None) -> None:
        self._wait(self._async.cancel(id, timeout=timeout))

    def stub(
        self,
        id: str,
        outcome: Outcome,
        *,
        join_set: str | None = None,
        key: str | None = None,
        timeout: Timeout = None,
    ) -> None:
        self._wait(self._async.stub(id, outcome, join_set=join_set, key=key, timeout=timeout))

    def close(self) -> None:
        if self._loop and self._pid == os.getpid():
            self._wait(self._inner.close())
            self._stop_thread()
        self._inner = AsyncClient(self._url)
        self._loop = None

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
        """Run a coroutine on the client's background thread, and return its result."""
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(
                    target=_serve, args=[self._loop, self._inner], name="stele", daemon=True
                ).start()
                # A client that is dropped without being closed frees its thread and sockets too.
                self._stop_thread = weakref.finalize(self, _stop, self._loop, self._pid)
                self._stop_thread.atexit = False
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # if Ctrl-C interrupted the wait


_INHERITED: list[object] = []


def _serve(loop: asyncio.AbstractEventLoop, client: AsyncClient) -> None:
    loop.run_forever()
    loop.run_until_complete(client.close())
    loop.close()


def _stop(loop: asyncio.AbstractEventLoop, pid: int) -> None:
    if pid == os.getpid():  # a forked child has no such thread
        loop.call_soon_threadsafe(loop.stop)


def _submissions(
    function: str, params: Iterable[Params], ids: Iterable[str] | None, at: Time | None
) -> list[PendingRequest]:
    shared = ["function", check_text(function, "function")]
    if at is not None:
        shared += "at", encode_time(at)
    encoded = [() if item is None else ("params", encode_params(item)) for item in params]
    # Chosen before the first send, so that sending again is safe.
    chosen = generate_many(len(encoded)) if ids is None else [check_text(id, "id") for id in ids]
    if len(chosen) != len(encoded):
        raise ValueError(f"ids has {len(chosen)} items, and params has {len(encoded)}.")
    return [
        PendingRequest("submit", id, *shared, *item)
        for item, id in zip(encoded, chosen, strict=True)
    ]


async def _reply(request: PendingRequest, deadline: CallDeadline) -> Outcome:
    try:
        async with asyncio.timeout(deadline.remaining()):
            return await request.reply()
    except TimeoutError:
        raise TimeoutError(
            f"{request.id} had no reply in {deadline.seconds:g} s. The request is stored, and "
            "still takes effect."
        ) from None


def _value(id: str, outcome: Outcome) -> Any:
    if "ok" in outcome:
        return outcome["ok"]
    raise Rejected(**outcome["rejected"]) if "rejected" in outcome else Failed(id, outcome)
