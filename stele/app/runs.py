"""The handles that `start`, `astart` and `get` return."""

from typing import TYPE_CHECKING, Any, Generic, TypeVar

import msgspec

from stele.app import steps
from stele.client.arguments import Timeout
from stele.client.background import BackgroundClient
from stele.client.clients import AsyncClient, AsyncExecution, Status
from stele.errors import Rejected

if TYPE_CHECKING:
    from stele.app.functions import AppFunction

R = TypeVar("R")


class RunHandle(Generic[R]):
    """What a blocking and an asyncio run share. Its coroutines run on the client's thread."""

    def __init__(
        self, function: "AppFunction[..., R, Any]", id: str, execution: AsyncExecution | None = None
    ) -> None:
        self.function = function
        self.id = id
        self._execution = execution

    def connection(self, method: str) -> BackgroundClient[AsyncClient]:
        as_step = "" if method == "send" else "await the function itself as a step, or "
        steps.refuse_in_workflow(f"A run's {method}()", f"{as_step}do this in an activity")
        return self.function.app.connection

    async def finished(self, client: AsyncClient, timeout: Timeout) -> AsyncExecution:
        # After a fork, a close or a lost connection, the earlier request will get no reply.
        if self._execution is None or not self._execution.can_finish_with(client):
            self._execution = await client.execution(self.id)
        execution = self._execution
        await execution.outcome(timeout)
        return execution

    async def accepted(self, client: AsyncClient, timeout: Timeout) -> None:
        if self._execution is not None and self._execution.can_finish_with(client):
            await self._execution.accepted(timeout)
        else:
            await client.status(self.id, timeout=timeout)

    def value(self, execution: AsyncExecution) -> R:
        reply = execution.reply
        assert reply is not None
        if "rejected" in reply.outcome:
            raise Rejected(**reply.outcome["rejected"])
        if reply.function != self.function.name:
            raise Rejected(
                "conflict",
                f"{self.id} is an execution of {reply.function}, and not of {self.function.name}. "
                "Get it from that function.",
            )
        return self.function.result_of(msgspec.json.encode(reply.outcome), reply.traceback, self.id)


class Run(Generic[R]):
    """An execution of a function. It runs whether or not anyone waits for it.

    A `timeout` is seconds or a timedelta. When it passes, the method raises `TimeoutError`.
    """

    def __init__(self, handle: RunHandle[R]) -> None:
        self.id = handle.id
        self._handle = handle

    def __repr__(self) -> str:
        return f"<Run {self.id} of {self._handle.function.name}>"

    def result(self, timeout: Timeout = None) -> R:
        """Waits for the value. Raises a declared exception, `Failed` or `Rejected`."""
        handle = self._handle
        execution = handle.connection("result").run(lambda client: handle.finished(client, timeout))
        return handle.value(execution)

    def accepted(self, timeout: Timeout = None) -> None:
        """Waits until a dispatcher has taken the call, and raises `Rejected` if it refused it."""
        self._handle.connection("accepted").run(
            lambda client: self._handle.accepted(client, timeout)
        )

    def status(self, timeout: Timeout = None) -> Status:
        """Asks a dispatcher where the execution stands."""
        return self._handle.connection("status").run(
            lambda client: client.status(self.id, timeout=timeout)
        )

    def send(self, message: object, *, key: str | None = None, timeout: Timeout = None) -> None:
        """Returns once the message is in the run's inbox. A repeat with one `key` has no effect."""
        name, value = self._handle.function.messages.encode(message)
        self._handle.connection("send").run(
            lambda client: client.send(self.id, name, value, key=key, timeout=timeout)
        )

    def cancel(self, timeout: Timeout = None) -> None:
        """Cancels the execution, and returns once that is recorded."""
        self._handle.connection("cancel").run(
            lambda client: client.cancel(self.id, timeout=timeout)
        )


class AsyncRun(Generic[R]):
    """A `Run` whose methods are awaited, on any event loop."""

    def __init__(self, handle: RunHandle[R]) -> None:
        self.id = handle.id
        self._handle = handle

    def __repr__(self) -> str:
        return f"<AsyncRun {self.id} of {self._handle.function.name}>"

    async def result(self, timeout: Timeout = None) -> R:
        """Waits for the value. Raises a declared exception, `Failed` or `Rejected`."""
        handle = self._handle
        execution = await handle.connection("result").arun(
            lambda client: handle.finished(client, timeout)
        )
        return handle.value(execution)

    async def accepted(self, timeout: Timeout = None) -> None:
        """Waits until a dispatcher has taken the call, and raises `Rejected` if it refused it."""
        connection = self._handle.connection("accepted")
        await connection.arun(lambda client: self._handle.accepted(client, timeout))

    async def status(self, timeout: Timeout = None) -> Status:
        """Asks a dispatcher where the execution stands."""
        connection = self._handle.connection("status")
        return await connection.arun(lambda client: client.status(self.id, timeout=timeout))

    async def send(
        self, message: object, *, key: str | None = None, timeout: Timeout = None
    ) -> None:
        """Returns once the message is in the run's inbox. A repeat with one `key` has no effect."""
        name, value = self._handle.function.messages.encode(message)
        await self._handle.connection("send").arun(
            lambda client: client.send(self.id, name, value, key=key, timeout=timeout)
        )

    async def cancel(self, timeout: Timeout = None) -> None:
        """Cancels the execution, and returns once that is recorded."""
        await self._handle.connection("cancel").arun(
            lambda client: client.cancel(self.id, timeout=timeout)
        )
