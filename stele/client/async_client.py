"""Invokes Stele's functions from asyncio code, over the public Redis contract."""

import asyncio
import builtins
import contextlib
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any, Self, Unpack

import msgspec

from stele.client import requests, streams
from stele.client.arguments import (
    CallDeadline,
    Params,
    SubmitOptions,
    Time,
    Timeout,
    check_text,
    encode_lifetime,
)
from stele.client.channel import Channels, PendingRequest, Reply
from stele.client.redis_url import find_url
from stele.client.replies import Outcome, Status, value_of, wait_for_reply
from stele.client.server_url import find_server
from stele.errors import ClientError, Rejected
from stele_core.errors import SteleError
from stele_core.streams import Page, Position, StreamItem, deleted

MAX_REMEMBERED_CALLS = 100
LIST_PAGE_LENGTH = 200
LINK_LIFETIME = timedelta(hours=1)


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
        return (await self.wait_for_reply(timeout)).outcome

    async def result(self, timeout: Timeout = None) -> Any:
        """Wait for the value. Raises `Failed` or `Rejected` for any other outcome."""
        return value_of(self.id, await self.wait_for_reply(timeout))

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

    async def wait_for_reply(self, timeout: Timeout) -> Reply:
        if timeout is None:
            return await self._request.reply()
        return await wait_for_reply(self._request, CallDeadline(timeout))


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
        submissions = requests.submissions(
            function, params, ids, at, options, self._channels.shards, app, kind
        )
        await self._channels.send(submissions)
        return [AsyncExecution(self, request) for request in submissions]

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
        [request] = requests.submissions(
            function, [params], ids, None, options, self._channels.shards
        )
        earlier = self._unanswered_calls.pop(request.id, None)
        if earlier and earlier.answer is None and request.repeats(earlier):
            request = earlier
        else:
            await self._channels.send([request])
        try:
            return value_of(request.id, await wait_for_reply(request, deadline))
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
        ended_since: datetime | timedelta | None = None,
        ended_until: datetime | timedelta | None = None,
        limit: int = 50,
        timeout: Timeout = None,
    ) -> builtins.list[Status]:
        """Ask a dispatcher for the newest top-level executions. `function` may be a glob."""
        deadline = CallDeadline(timeout)
        if type(limit) is not int or limit < 1:
            raise ValueError(f"`limit` is {limit!r}. Give a whole number from 1 up.")
        times = {
            "since": since,
            "until": until,
            "ended_since": ended_since,
            "ended_until": ended_until,
        }
        fields = requests.list_filter(function, outcome, tags, times)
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

    async def cancel(self, id: str, *, of: str | None = None, timeout: Timeout = None) -> None:
        """Cancel an execution or a delay, and return once that is recorded.

        With `of`, the id must belong to that function.
        """
        fields = () if of is None else ("of", check_text(of, "of"))
        request = PendingRequest("cancel", check_text(id, "id"), *fields)
        await self._send_and_wait(request, CallDeadline(timeout))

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
        of: str | None = None,
        timeout: Timeout = None,
        **options: Unpack[SubmitOptions],
    ) -> None:
        """Send a message to a workflow, and return once it is in the inbox.

        With `function`, a run first begins if the id has none that is open. Sending the same `key`
        and message again has no effect. `app` is as for `submit_many`. A run that begins is given
        the options `tags` and `priority`. With `of`, the id must belong to that function.
        """
        deadline = CallDeadline(timeout)
        request = requests.message(id, name, value, key, function, params, options, app, of)
        await self._send_and_wait(request, deadline)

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
        request = requests.stub_answer(id, outcome, join_set, key)
        await self._send_and_wait(request, CallDeadline(timeout))

    async def close(self) -> None:
        await self._channels.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    # The parts of `state` and `stream`, which the blocking client and an app's runs use too.

    async def is_stored(self, id: str) -> bool:
        return await self._channels.of(id).stored_id(id) is not None

    async def function_of(self, id: str, timeout: Timeout) -> str:
        stored = await self._channels.of(id).stored_function(id)
        return stored or (await self.status(id, timeout=timeout))["function"]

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
        return value_of(id, await self._ask(request, deadline))

    async def _send_and_wait(self, request: PendingRequest, deadline: CallDeadline) -> None:
        value_of(request.id, await self._ask(request, deadline))

    async def _ask(self, request: PendingRequest, deadline: CallDeadline) -> Reply:
        await self._channels.send([request])
        return await wait_for_reply(request, deadline)

    def _remember(self, request: PendingRequest) -> None:
        self._unanswered_calls[request.id] = request
        if len(self._unanswered_calls) > MAX_REMEMBERED_CALLS:
            del self._unanswered_calls[next(iter(self._unanswered_calls))]


@contextlib.contextmanager
def _as_rejected() -> Iterator[None]:
    try:
        yield
    except SteleError as error:
        raise Rejected(error.code, error.message) from None
