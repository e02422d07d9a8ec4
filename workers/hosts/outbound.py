"""One attempt's HTTP requests, and the memory that they may hold in the worker."""

import asyncio
import importlib
from collections.abc import Mapping
from typing import TYPE_CHECKING

from broker.settings import Settings
from sandbox.policy import Denied
from sandbox.web import Outgoing
from workers.environment import Access
from workers.logbook import Logbook

if TYPE_CHECKING:
    from sandbox.egress import Egress

MOST_AT_ONCE = 256  # connections, for one attempt


class Network:
    """The worker's HTTP client. A worker that never fetches never loads it."""

    def __init__(self) -> None:
        self._egress: Egress | None = None
        self._loading = asyncio.Lock()

    async def egress(self) -> "Egress":
        async with self._loading:
            if self._egress is None:
                module = await asyncio.to_thread(importlib.import_module, "sandbox.egress")
                self._egress = module.Egress()
            return self._egress

    async def close(self) -> None:
        if self._egress is not None:
            await self._egress.close()


class TooLarge(Exception):
    pass


class Outbound:
    def __init__(
        self,
        network: Network,
        access: Access,
        placeholders: Mapping[str, str],
        settings: Settings,
        logbook: Logbook,
    ) -> None:
        self._network, self._access = network, access
        self._settings, self._logbook = settings, logbook
        self._secrets = {name: (text, access.secrets[name]) for name, text in placeholders.items()}
        self._turns = asyncio.Semaphore(MOST_AT_ONCE)
        self._held: dict[int, int] = {}  # bytes, by ticket
        self._total = 0

    def hold(self, ticket: int, size: int) -> None:
        """Bodies that the guest has not been given yet count against its memory."""
        total = self._total - self._held.get(ticket, 0) + size
        if total > self._settings.memory_limit:
            what = "The bodies of unfinished requests come to"
            raise TooLarge(self._settings.excess(what, total, "memory_limit"))
        self._held[ticket], self._total = size, total

    def release(self, ticket: int) -> None:
        self._total -= self._held.pop(ticket, 0)

    async def fetch(self, request: Outgoing) -> object:
        """A response, or why there is none."""
        egress = await self._network.egress()
        from sandbox.egress import BadRequest, NetworkFault

        def received(size: int) -> None:
            if size > self._settings.body_limit:
                what = "The response's body is at least"
                raise TooLarge(self._settings.excess(what, size, "body_limit"))
            self.hold(request.ticket, size)

        try:
            async with self._turns:
                response = await egress.fetch(request, self._access.rules, self._secrets, received)
        except Denied as denied:
            self._logbook.write("error", str(denied))
            return {"failed": "ErrorCode::HttpRequestDenied"}
        except (BadRequest, NetworkFault, TooLarge) as fault:
            return {"failed": str(fault), "network": isinstance(fault, NetworkFault)}
        if response.status in (301, 302, 303, 307, 308):
            self._logbook.write(
                "warn",
                f"fetch got a redirect ({response.status}), which is never followed. "
                "To follow it, fetch the response's Location header.",
            )
        return response
