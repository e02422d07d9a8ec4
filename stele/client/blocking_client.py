"""The blocking client, which runs an `AsyncClient` on a thread of its own."""

import builtins
import functools
from collections.abc import Callable, Coroutine, Iterable, Iterator
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from stele.client import streams
from stele.client.arguments import Params, SubmitOptions, Time, Timeout
from stele.client.async_client import AsyncClient, AsyncExecution
from stele.client.background import BackgroundClient
from stele.client.channel import Reply
from stele.client.redis_url import find_url
from stele.client.replies import Outcome, value_of
from stele_core.streams import StreamItem

P = ParamSpec("P")
T = TypeVar("T")
AsyncMethod = Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]]


class Execution:
    """The blocking form of `AsyncExecution`."""

    __slots__ = ("_background", "_inner", "id")

    def __init__(self, background: BackgroundClient[AsyncClient], inner: AsyncExecution) -> None:
        self.id = inner.id
        self._background = background
        self._inner = inner

    def outcome(self, timeout: Timeout = None) -> Outcome:
        return self._wait(timeout).outcome

    def result(self, timeout: Timeout = None) -> Any:
        return value_of(self.id, self._wait(timeout))

    def accepted(self, timeout: Timeout = None) -> None:
        async def wait(client: AsyncClient) -> None:
            await (await self._attached(client)).accepted(timeout)

        self._background.run(wait)

    def _wait(self, timeout: Timeout) -> Reply:
        async def wait(client: AsyncClient) -> Reply:
            return await (await self._attached(client)).wait_for_reply(timeout)

        return self._inner.reply or self._background.run(wait)

    async def _attached(self, client: AsyncClient) -> AsyncExecution:
        """After a fork or a close, the earlier request will get no reply, so this asks again."""
        if not self._inner.can_finish_with(client):
            self._inner = await client.execution(self.id)
        return self._inner


def _blocking(method: AsyncMethod[P, T]) -> Callable[Concatenate["Client", P], T]:
    """Returns the blocking form of a method, with the same parameters and docstring."""

    @functools.wraps(method)
    def run(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._background.run(lambda client: method(client, *args, **kwargs))

    return run


def _blocking_with_handle(
    method: AsyncMethod[P, AsyncExecution],
) -> Callable[Concatenate["Client", P], Execution]:
    """Like `_blocking`, for a method that returns an execution."""
    blocking = _blocking(method)

    @functools.wraps(method)
    def run(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Execution:
        return Execution(self._background, blocking(self, *args, **kwargs))

    return run


class Client:
    """The blocking form of `AsyncClient`. Threads may share it, and it survives a fork."""

    def __init__(self, url: str | None = None) -> None:
        found = find_url(url)
        AsyncClient(found)  # so that a malformed URL raises here
        self._background = BackgroundClient(lambda: AsyncClient(found))

    submit = _blocking_with_handle(AsyncClient.submit)
    execution = _blocking_with_handle(AsyncClient.execution)
    call = _blocking(AsyncClient.call)
    status = _blocking(AsyncClient.status)
    list = _blocking(AsyncClient.list)
    state = _blocking(AsyncClient.state)
    stream_url = _blocking(AsyncClient.stream_url)
    cancel = _blocking(AsyncClient.cancel)
    send = _blocking(AsyncClient.send)
    stub = _blocking(AsyncClient.stub)

    def submit_many(
        self,
        function: str,
        params: Iterable[Params],
        *,
        ids: Iterable[str] | None = None,
        at: Time | None = None,
        **options: Unpack[SubmitOptions],
    ) -> builtins.list[Execution]:
        # Listed here, as a lazy query must be run on its caller's thread.
        params = list(params)
        ids = None if ids is None else list(ids)
        submitted = self._background.run(
            lambda client: client.submit_many(function, params, ids=ids, at=at, **options)
        )
        return [Execution(self._background, inner) for inner in submitted]

    def stream(
        self, id: str, after: str | None = None, *, timeout: Timeout = None
    ) -> Iterator[StreamItem]:
        run = self._background.run
        return streams.iterate(
            lambda: run(lambda client: client.locate_stream(id, after, timeout)),
            lambda position: run(lambda client: client.next_page(position, timeout)),
        )

    def close(self) -> None:
        self._background.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
