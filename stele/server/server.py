"""Both ports and the loops behind them. It keeps nothing that is not in Redis."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import NamedTuple

from broker.executions.service import Desk
from broker.realms.approvals import Realms
from broker.schedules.service import Schedules
from journal.journal import running
from journal.redis.notifications import Signal
from stele.server.api.app import Api
from stele.server.api.catalog import CatalogRoutes
from stele.server.api.executions import ExecutionRoutes
from stele.server.api.external_tasks import TaskRoutes
from stele.server.api.inspection import InspectionRoutes
from stele.server.api.operating import OperatingRoutes
from stele.server.api.realms import RealmRoutes
from stele.server.api.rejected import RejectedRoutes
from stele.server.api.schedules import ScheduleRoutes
from stele.server.http.access import ApiAccess, WebhookAccess
from stele.server.http.app import Doorway
from stele.server.outcome_waiter import Endings
from stele.server.ui.app import Site
from stele.server.ui.sessions import COOKIE
from stele.server.webhooks import Webhooks
from workers.context import Workshop

DRAIN_SECONDS = 5.0
TRIM_SECONDS = 5.0


class Options(NamedTuple):
    host: str = "127.0.0.1"
    port: int = 3000
    webhook_host: str | None = None  # if it is not `host`
    webhook_port: int = 9090
    webhook_concurrency: int = 256
    allow_host: tuple[str, ...] = ()


class Server:
    def __init__(self, shop: Workshop, options: Options, access: ApiAccess) -> None:
        journal, registry = shop.journal, shop.registry
        self._shop, self._options = shop, options
        self._webhook_host = options.webhook_host or options.host
        desk, tasks = Desk(journal, registry), TaskRoutes(journal, registry)
        self.endings, self.polls = Endings(journal, desk), tasks.polls
        self.routes = {
            **tasks.routes(),
            **ExecutionRoutes(journal, registry, desk, self.endings).routes(),
            **InspectionRoutes(journal, registry).routes(),
            **OperatingRoutes(journal, registry).routes(),
            **RejectedRoutes(journal).routes(),
            **CatalogRoutes(registry).routes(),
            **ScheduleRoutes(Schedules(journal, registry)).routes(),
            **RealmRoutes(registry, Realms(journal, registry)).routes(),
        }
        self.api = Doorway(Site(Api(access, registry, self.routes), access, journal, registry))
        visitors = WebhookAccess(self._webhook_host, options.allow_host)
        webhooks = Webhooks(visitors, shop, self.endings, options.webhook_concurrency)
        # A browser sends its cookies to every port of a host, and this one runs users' code.
        self.webhooks = Doorway(webhooks, withheld=COOKIE)
        self._catalog_changed = asyncio.Event()
        journal.signals.listeners.append(self._hear)

    @contextlib.asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        """The journal's signals must be running."""
        options = self._options
        await self._shop.registry.refresh()
        async with running(self.polls.run(), self.endings.run(), self._keep_up()):
            try:
                await self.api.open(options.host, options.port, "--port")
                await self.webhooks.open(self._webhook_host, options.webhook_port, "--webhook-port")
                yield
            finally:
                await self.drain(0.01)

    async def drain(self, seconds: float = DRAIN_SECONDS) -> None:
        """Take nothing more, answer the polls, and give other requests some time."""
        self.api.stop_listening()
        self.webhooks.stop_listening()
        await self.polls.close()
        await asyncio.gather(self.api.close(seconds), self.webhooks.close(seconds))

    async def _keep_up(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(TRIM_SECONDS):
                    await self._catalog_changed.wait()
                self._catalog_changed.clear()
                await self._shop.registry.refresh()
            self._shop.sandbox.trim()

    def _hear(self, signal: Signal) -> None:
        if signal.catalog:
            self._catalog_changed.set()
