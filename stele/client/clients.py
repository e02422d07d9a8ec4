"""Invoke Stele's functions from Python, over the public Redis contract."""

import asyncio
import builtins
import contextlib
import secrets
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any, NotRequired, Self, TypedDict, Unpack

import msgspec

from stele.client import streams
from stele.client.arguments import (
    CallDeadline,
    Params,
    SubmitOptions,
    Time,
    Timeout,
    check_submit_options,
    check_text,
    encode_lifetime,
    encode_options,
    encode_params,
    encode_past_time,
    encode_time,
)
from stele.client.background import BackgroundClient
from stele.client.channel import Channels, PendingRequest, Reply, find_url
from stele.client.server_url import find_server
from stele.errors import ClientError, Failed, Rejected
from stele_core.errors import SteleError
from stele_core.exact_json import encode
from stele_core.ids import generate_many
from stele_core.redis.address import debounced_id
from stele_core.streams import Page, Position, StreamItem, deleted

Outcome = dict[str, Any]

MAX_REMEMBERED_CALLS = 100
LIST_PAGE_LENGTH = 200
LINK_LIFETIME = timedelta(hours=1)


class Status(TypedDict):
    """Where an execution stands, in the shape that the CLI and the HTTP API give."""

    id: str
    function: str
    kind: str
    state: str
    version: str
    created: str
    attempts: NotRequired[int]
    due: NotRequired[str]
    waits_on: NotRequired[str]
    receives: NotRequired[list[str]]
    unread: NotRequired[int]
    ended: NotRequired[str]
    outcome_kind: NotRequired[str]
    note: NotRequired[str]
    tags: NotRequired[dict[str, str]]
    priority: NotRequired[int]
    debounce_key: NotRequired[str]


class AsyncExecution:
    """An execution that was submitted. It runs whether or not anyone waits for it."""

    __slots__ = ("_client", "_request", "id")

    def __init__(self, client: "AsyncClient", request: PendingRequest) -> None:
        self.id = request.id
        self._client = client
        self._request = request

    @property
    def reply(self) -> Reply | None:
        """The engine's reply, if it has arrived."""
        answer = self._request.answer
        return answer if isinstance(answer, Reply) else None

    def can_finish_with(self, client: "AsyncClient") -> bool:
        """Whether the reply has arrived, or that client still waits for it."""
        is_waiting = client is self._client and not isinstance(self._request.answer, ClientError)
        return is_waiting or self.reply is not None

    async def outcome(self, timeout: Timeout = None) -> Outcome:
        """Wait for `{"ok": …}`, `{"err": …}` or `{"rejected": …}`, or raise `TimeoutError`."""
        return (await self._wait(timeout)).outcome

    async def result(self, timeout: Timeout = None) -> Any:
        """Wait for the value. Raises `Failed` or `Rejected` for any other outcome."""
        return _value(self.id, await self._wait(timeout))

    async def accepted(self, timeout: Timeout = None) -> None:
        """Wait until a dispatcher has taken the invocation. Raises `Rejected` if it refused it."""
        deadline = CallDeadline(timeout)
        verdict = self.reply
        if verdict is None:
            status = PendingRequest("status", self.id, "after", self._request.invocation or "")
            status_reply = await self._client._ask(status, deadline)
            verdict = self.reply or status_reply
        if "rejected" in verdict.outcome:
            raise Rejected(**verdict.outcome["rejected"])

    async def _wait(self, timeout: Timeout) -> Reply:
        if timeout is None:
            return await self._request.reply()
        return await _reply(self._request, CallDeadline(timeout))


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
        **options: Unpack[SubmitOptions],
    ) -> AsyncExecution:
        """Start an execution, and return once the invocation is stored.

        Sending the same `id` again starts nothing. The options are `tags`, `priority`, and
        `debounce_key` with `debounce_ms`.
        """
        ids = None if id is None else [id]
        return (await self.submit_many(function, [params], ids=ids, at=at, **options))[0]

    async def submit_many(
        self,
        function: str,
        params: Iterable[Params],
        *,
        ids: Iterable[str] | None = None,
        at: Time | None = None,
        app: str | None = None,
        kind: str = "activity",
        **options: Unpack[SubmitOptions],
    ) -> builtins.list[AsyncExecution]:
        """Start one execution for each item of `params`, in few round trips.

        `app` names the Python app that the function belongs to, which may not be published yet.
        `kind` then says whether the function is an activity or a workflow.
        """
        requests = _submissions(
            function, params, ids, at, options, self._channels.shards, app, kind
        )
        await self._channels.send(requests)
        return [AsyncExecution(self, request) for request in requests]

    async def call(
        self,
        function: str,
        params: Params = None,
        *,
        id: str | None = None,
        timeout: Timeout = None,
        **options: Unpack[SubmitOptions],
    ) -> Any:
        """Submit, and wait for the value."""
        deadline = CallDeadline(timeout)
        ids = None if id is None else [id]
        [request] = _submissions(function, [params], ids, None, options, self._channels.shards)
        earlier = self._unanswered_calls.pop(request.id, None)
        if earlier and earlier.answer is None and earlier.fields == request.fields:
            request = earlier
        else:
            await self._channels.send([request])
        try:
            return _value(request.id, await _reply(request, deadline))
        finally:
            if id is not None and request.answer is None:
                self._remember(request)

    async def execution(self, id: str) -> AsyncExecution:
        """Return a handle to an execution that any client submitted earlier."""
        request = PendingRequest("await", check_text(id, "id"))
        await self._channels.send([request])
        return AsyncExecution(self, request)

    async def status(self, id: str, *, timeout: Timeout = None) -> Status:
        """Ask a dispatcher where an execution stands."""
        status: Status = await self._question("status", check_text(id, "id"), CallDeadline(timeout))
        return status

    async def list(
        self,
        function: str | None = None,
        *,
        outcome: str | None = None,
        tags: Mapping[str, str] | None = None,
        since: datetime | timedelta | None = None,
        until: datetime | timedelta | None = None,
        limit: int = 50,
        timeout: Timeout = None,
    ) -> builtins.list[Status]:
        """Ask a dispatcher for the newest top-level executions. `function` may be a glob."""
        deadline = CallDeadline(timeout)
        if type(limit) is not int or limit < 1:
            raise ValueError(f"`limit` is {limit!r}. Give a whole number from 1 up.")
        fields = [*encode_options(check_submit_options({"tags": tags} if tags else {}))]
        for name, text in ("function", function), ("outcome", outcome):
            fields += () if text is None else (name, check_text(text, name))
        for name, time in ("since", since), ("until", until):
            fields += () if time is None else (name, encode_past_time(time, name))
        found: builtins.list[Status] = []
        while length := min(limit - len(found), LIST_PAGE_LENGTH):
            paging = "limit", str(length), "cursor", found[-1]["id"] if found else ""
            page = await self._question("list", "", deadline, *fields, *paging)
            found += page
            if len(page) < length:
                break
        return found

    async def state(self, id: str, *, timeout: Timeout = None) -> Any:
        """Return the state that the execution's code last set, or None. It needs no worker."""
        return msgspec.json.decode(await self.state_json(id, timeout))

    def stream(
        self, id: str, after: str | None = None, *, timeout: Timeout = None
    ) -> AsyncIterator[StreamItem]:
        """Yield what the execution and its steps emit, until it ends.

        `after` is the cursor of an item, and `timeout` bounds each wait.
        """
        return streams.aiterate(
            lambda: self.locate_stream(id, after, timeout),
            lambda position: self.next_page(position, timeout),
        )

    async def stream_url(
        self, id: str, expires: timedelta | float = LINK_LIFETIME, *, timeout: Timeout = None
    ) -> str:
        """Return a signed link, under STELE_URL, that reads this stream and nothing else."""
        root, _ = find_server(None)
        lifetime = "expires_ms", encode_lifetime(expires)
        link = await self._question(
            "stream", check_text(id, "id"), CallDeadline(timeout), *lifetime
        )
        return f"{root}{link['path']}"

    async def cancel(self, id: str, *, timeout: Timeout = None) -> None:
        """Cancel an execution or a delay. Returns once that is recorded."""
        await self._send_and_wait(
            PendingRequest("cancel", check_text(id, "id")), CallDeadline(timeout)
        )

    async def send(
        self,
        id: str,
        name: str,
        value: Any = None,
        *,
        key: str | None = None,
        function: str | None = None,
        params: Params = None,
        app: str | None = None,
        timeout: Timeout = None,
        **options: Unpack[SubmitOptions],
    ) -> None:
        """Send a message to a workflow, and return once it is in the inbox.

        With `function`, a run first begins if the id has none that is open. Sending the same `key`
        and message again has no effect. `app` is as for `submit_many`. A run that begins is given
        the options `tags` and `priority`.
        """
        deadline = CallDeadline(timeout)
        # Without a key, our resend after a lost reply would be a second message.
        key = secrets.token_hex(12) if key is None else check_text(key, "key")
        fields: list[str | bytes] = ["name", check_text(name, "name"), "key", key]
        if value is not None:
            is_json = isinstance(value, msgspec.Raw)
            fields += "value", bytes(value) if is_json else encode(value, "value")
        if function is not None:
            fields += "function", check_text(function, "function")
        if params is not None:
            fields += "params", encode_params(params)
        fields += encode_options(check_submit_options(options))
        if app is not None:
            fields += "app", app
        await self._send_and_wait(PendingRequest("send", check_text(id, "id"), *fields), deadline)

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

    # The parts of `state` and `stream`, which the blocking client and an app's runs use too.

    async def is_stored(self, id: str) -> bool:
        return await self._channels.of(id).stored_id(id) is not None

    async def state_json(self, id: str, timeout: Timeout) -> bytes:
        id = await self._stored_id(check_text(id, "id"), CallDeadline(timeout))
        return await self._channels.of(id).state(id) or b"null"

    async def locate_stream(self, id: str, after: str | None, timeout: Timeout) -> Position:
        deadline = CallDeadline(timeout)
        after = None if after is None else check_text(after, "after")
        id = await self._stored_id(check_text(id, "id"), deadline)
        reader = self._channels.of(id).streams
        with _as_rejected():
            if position := await reader.locate(id, after):
                return position
            await self._question("stream", id, deadline)
            if position := await reader.locate(id, after):
                return position
            raise deleted(id)

    async def next_page(self, position: Position, timeout: Timeout) -> Page:
        deadline = CallDeadline(timeout)
        reader = self._channels.of(position.id).streams
        try:
            with _as_rejected():
                async with asyncio.timeout(deadline.remaining()):
                    return await reader.wait(position)
        except TimeoutError:
            message = f"{position.id} emitted nothing in {deadline.seconds:g} s, and has not ended."
            raise TimeoutError(message) from None

    async def _stored_id(self, id: str, deadline: CallDeadline) -> str:
        """If the execution is not stored, its submit may still be on its way to a dispatcher."""
        stored_id = await self._channels.of(id).stored_id(id)
        return stored_id or (await self._question("status", id, deadline))["id"]

    async def _question(
        self, action: str, id: str, deadline: CallDeadline, *fields: str | bytes
    ) -> Any:
        request = self._channels.of(id).question(action, id, *fields)
        return _value(id, await self._ask(request, deadline))

    async def _send_and_wait(self, request: PendingRequest, deadline: CallDeadline) -> None:
        _value(request.id, await self._ask(request, deadline))

    async def _ask(self, request: PendingRequest, deadline: CallDeadline) -> Reply:
        await self._channels.send([request])
        return await _reply(request, deadline)

    def _remember(self, request: PendingRequest) -> None:
        self._unanswered_calls[request.id] = request
        if len(self._unanswered_calls) > MAX_REMEMBERED_CALLS:
            del self._unanswered_calls[next(iter(self._unanswered_calls))]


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
        return _value(self.id, self._wait(timeout))

    def accepted(self, timeout: Timeout = None) -> None:
        async def wait(client: AsyncClient) -> None:
            await (await self._attached(client)).accepted(timeout)

        self._background.run(wait)

    def _wait(self, timeout: Timeout) -> Reply:
        async def wait(client: AsyncClient) -> Reply:
            return await (await self._attached(client))._wait(timeout)

        return self._inner.reply or self._background.run(wait)

    async def _attached(self, client: AsyncClient) -> AsyncExecution:
        """After a fork or a close, the earlier request will get no reply, so this asks again."""
        if not self._inner.can_finish_with(client):
            self._inner = await client.execution(self.id)
        return self._inner


class Client:
    """The blocking form of `AsyncClient`. Threads may share it, and it survives a fork."""

    def __init__(self, url: str | None = None) -> None:
        found = find_url(url)
        AsyncClient(found)  # so that a malformed URL raises here
        self._background = BackgroundClient(lambda: AsyncClient(found))

    def submit(
        self,
        function: str,
        params: Params = None,
        *,
        id: str | None = None,
        at: Time | None = None,
        **options: Unpack[SubmitOptions],
    ) -> Execution:
        submitted = self._background.run(
            lambda client: client.submit(function, params, id=id, at=at, **options)
        )
        return Execution(self._background, submitted)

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

    def call(
        self,
        function: str,
        params: Params = None,
        *,
        id: str | None = None,
        timeout: Timeout = None,
        **options: Unpack[SubmitOptions],
    ) -> Any:
        return self._background.run(
            lambda client: client.call(function, params, id=id, timeout=timeout, **options)
        )

    def execution(self, id: str) -> Execution:
        return Execution(self._background, self._background.run(lambda it: it.execution(id)))

    def status(self, id: str, *, timeout: Timeout = None) -> Status:
        return self._background.run(lambda it: it.status(id, timeout=timeout))

    def list(
        self,
        function: str | None = None,
        *,
        outcome: str | None = None,
        tags: Mapping[str, str] | None = None,
        since: datetime | timedelta | None = None,
        until: datetime | timedelta | None = None,
        limit: int = 50,
        timeout: Timeout = None,
    ) -> builtins.list[Status]:
        return self._background.run(
            lambda client: client.list(
                function,
                outcome=outcome,
                tags=tags,
                since=since,
                until=until,
                limit=limit,
                timeout=timeout,
            )
        )

    def state(self, id: str, *, timeout: Timeout = None) -> Any:
        return self._background.run(lambda client: client.state(id, timeout=timeout))

    def stream(
        self, id: str, after: str | None = None, *, timeout: Timeout = None
    ) -> Iterator[StreamItem]:
        run = self._background.run
        return streams.iterate(
            lambda: run(lambda client: client.locate_stream(id, after, timeout)),
            lambda position: run(lambda client: client.next_page(position, timeout)),
        )

    def stream_url(
        self, id: str, expires: timedelta | float = LINK_LIFETIME, *, timeout: Timeout = None
    ) -> str:
        return self._background.run(lambda client: client.stream_url(id, expires, timeout=timeout))

    def cancel(self, id: str, *, timeout: Timeout = None) -> None:
        self._background.run(lambda it: it.cancel(id, timeout=timeout))

    def send(
        self,
        id: str,
        name: str,
        value: Any = None,
        *,
        key: str | None = None,
        function: str | None = None,
        params: Params = None,
        timeout: Timeout = None,
        **options: Unpack[SubmitOptions],
    ) -> None:
        self._background.run(
            lambda client: client.send(
                id,
                name,
                value,
                key=key,
                function=function,
                params=params,
                timeout=timeout,
                **options,
            )
        )

    def stub(
        self,
        id: str,
        outcome: Outcome,
        *,
        join_set: str | None = None,
        key: str | None = None,
        timeout: Timeout = None,
    ) -> None:
        self._background.run(
            lambda it: it.stub(id, outcome, join_set=join_set, key=key, timeout=timeout)
        )

    def close(self) -> None:
        self._background.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _submissions(
    function: str,
    params: Iterable[Params],
    ids: Iterable[str] | None,
    at: Time | None,
    given: SubmitOptions,
    shards: int,
    app: str | None = None,
    kind: str = "activity",
) -> list[PendingRequest]:
    shared = ["function", check_text(function, "function")]
    if at is not None:
        shared += "at", encode_time(at)
    if app is not None:
        shared += "app", app
    if kind != "activity":
        shared += "kind", kind
    options = check_submit_options(given) if given else None
    if options is not None:
        shared += encode_options(options)
    encoded = [() if item is None else ("params", encode_params(item)) for item in params]
    if ids is None and options is not None and options.debounce_key is not None:
        ids = [debounced_id(options.debounce_key, shards) for _ in encoded]
    # Chosen before the first send, so that sending again is safe.
    chosen = generate_many(len(encoded)) if ids is None else [check_text(id, "id") for id in ids]
    if len(chosen) != len(encoded):
        raise ValueError(f"ids has {len(chosen)} items, and params has {len(encoded)}.")
    return [
        PendingRequest("submit", id, *shared, *item)
        for item, id in zip(encoded, chosen, strict=True)
    ]


async def _reply(request: PendingRequest, deadline: CallDeadline) -> Reply:
    try:
        async with asyncio.timeout(deadline.remaining()):
            return await request.reply()
    except TimeoutError:
        raise TimeoutError(
            f"{request.id or request.action} had no reply in {deadline.seconds:g} s. The request "
            "is stored, and still takes effect."
        ) from None


@contextlib.contextmanager
def _as_rejected() -> Iterator[None]:
    try:
        yield
    except SteleError as error:
        raise Rejected(error.code, error.message) from None


def _value(id: str, reply: Reply) -> Any:
    outcome = reply.outcome
    if "ok" in outcome:
        return outcome["ok"]
    if "rejected" in outcome:
        raise Rejected(**outcome["rejected"])
    raise Failed(id, outcome, reply.traceback)
