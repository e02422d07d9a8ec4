"""One attempt's HTTP requests, and the memory that they may hold in the worker."""

import asyncio
import contextlib
import importlib
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from time import monotonic
from typing import TYPE_CHECKING

from broker.catalog.settings import Settings
from sandbox.engine import memory_budget, resources, shortage
from sandbox.guest import Deadline
from sandbox.js.web_services import Outgoing
from sandbox.net.policy import EgressDenied
from sandbox.net.proxies import Proxies
from stele_core.logs import log
from workers.hosts.environment import Access
from workers.hosts.execution_log import ExecutionLog

if TYPE_CHECKING:
    from sandbox.net.egress import Egress, Incoming

MAX_AT_ONCE = 256  # connections, for one attempt
SHORTAGE_RETRY_SECONDS = 0.2
SHORTAGE_WARNING_SECONDS = 60.0

Received = Callable[[int], Awaitable[None]]


class Network:
    """The worker's HTTP client. A worker that never fetches never loads it."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._proxies = Proxies(variables)
        self._connection_limit = resources.connection_limit()
        self._connections = asyncio.Semaphore(self._connection_limit)
        self._egress: Egress | None = None
        self._loading = asyncio.Lock()
        self._next_warning = 0.0

    @contextlib.asynccontextmanager
    async def connection(self) -> AsyncIterator["Egress"]:
        """Wait until the worker may open one more connection, and give the client."""
        if self._connections.locked():
            self._warn()
        with memory_budget.waiting():  # a run that holds a connection may be waiting for memory
            await self._connections.acquire()
        try:
            yield self._egress or await self._load()
        finally:
            self._connections.release()

    async def wait_out_shortage(self) -> None:
        self._warn()
        with memory_budget.waiting():
            await asyncio.sleep(SHORTAGE_RETRY_SECONDS * random.uniform(0.5, 1.5))

    async def _load(self) -> "Egress":
        async with self._loading:
            while self._egress is None:
                if shortage.lacks_descriptors():  # importing opens files
                    await self.wait_out_shortage()
                    continue
                module = await asyncio.to_thread(importlib.import_module, "sandbox.net.egress")
                self._egress = module.Egress(self._proxies, self._connection_limit)
            return self._egress

    def _warn(self) -> None:
        if monotonic() < self._next_warning:
            return
        self._next_warning = monotonic() + SHORTAGE_WARNING_SECONDS
        log.warning(
            "Outbound requests are waiting for file descriptors, ports or memory. "
            "Raise `ulimit -n`, or add workers",
            connection_limit=self._connection_limit,
        )

    async def close(self) -> None:
        if self._egress is not None:
            await self._egress.close()


class BodyTooLarge(Exception):
    """A body, or all the unread bodies together, passed a limit."""


class Outbound:
    """Sends one attempt's HTTP requests, within its rules and its limits."""

    def __init__(
        self,
        network: Network,
        access: Access,
        placeholders: Mapping[str, str],
        settings: Settings,
        execution_log: ExecutionLog,
        deadline: Deadline,
    ) -> None:
        self._network = network
        self._access = access
        self._settings = settings
        self._execution_log = execution_log
        self._secrets = {name: (text, access.secrets[name]) for name, text in placeholders.items()}
        self._concurrency = asyncio.Semaphore(MAX_AT_ONCE)
        self._held: dict[int, int] = {}  # bytes, by operation id
        self._total = 0
        self._deadline = deadline
        self._unfinished = 0
        self._sending = 0  # of the unfinished requests, those that are not waiting for the worker
        self._credited_at = monotonic()

    def credit_waiting(self) -> None:
        """Extend the time limit by the time for which the worker has held back every request.

        An attempt that holds a connection gets no credit, so a hung request still times out and
        frees its connection for the others.
        """
        now = monotonic()
        if self._unfinished and not self._sending:
            self._deadline.ends += now - self._credited_at
        self._credited_at = now

    def hold(self, operation_id: int, size: int) -> None:
        """Counts a body that the guest has not been given yet against its memory limit."""
        total = self._total - self._held.get(operation_id, 0) + size
        if total > self._settings.memory_limit:
            what = "The bodies of unfinished requests come to"
            raise BodyTooLarge(self._settings.excess(what, total, "memory_limit"))
        self._held[operation_id] = size
        self._total = total

    def release(self, operation_id: int) -> None:
        self._total -= self._held.pop(operation_id, 0)
        if claim := memory_budget.current_claim.get():
            claim.buffered = self._total

    async def fetch(self, request: Outgoing) -> object:
        """Returns the response, or a dict that says why the request failed."""

        async def received(size: int) -> None:
            if size > self._settings.body_limit:
                what = "The response's body is at least"
                raise BodyTooLarge(self._settings.excess(what, size, "body_limit"))
            self.hold(request.operation_id, size)
            await memory_budget.hold(self._total)

        self.credit_waiting()
        self._unfinished += 1
        try:
            async with self._concurrency, self._network.connection() as egress:
                return await self._respond(egress, request, received)
        finally:
            self.credit_waiting()
            self._unfinished -= 1

    async def _respond(self, egress: "Egress", request: Outgoing, received: Received) -> object:
        from sandbox.net.egress import BadRequest, NetworkFault

        try:
            response = await self._send(egress, request, received)
        except EgressDenied as denied:
            self._execution_log.write("error", str(denied))
            return {"failed": "ErrorCode::HttpRequestDenied"}
        except (BadRequest, NetworkFault, BodyTooLarge) as fault:
            return {"failed": str(fault), "network": isinstance(fault, NetworkFault)}
        if response.status in (301, 302, 303, 307, 308) and request.redirect is None:
            self._execution_log.write(
                "warn",
                f"fetch got a redirect ({response.status}), which is never followed. "
                "To follow it, fetch the response's Location header.",
            )
        return response

    async def _send(self, egress: "Egress", request: Outgoing, received: Received) -> "Incoming":
        """Send a request, trying again for as long as the worker cannot open a connection."""
        from sandbox.net.egress import NoConnection

        while True:
            self.credit_waiting()
            self._sending += 1
            try:
                with contextlib.suppress(NoConnection):
                    return await egress.fetch(request, self._access.rules, self._secrets, received)
            finally:
                self.credit_waiting()
                self._sending -= 1
            await self._network.wait_out_shortage()
