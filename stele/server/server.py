"""Both ports and the loops behind them. It keeps nothing that is not in Redis."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import NamedTuple

from broker.executions.service import ExecutionService
from broker.realms.approvals import Realms
from broker.schedules.service import ScheduleService
from journal.redis.notifications import Notification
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
from stele.server.http.app import AppListener
from stele.server.outcome_waiter import OutcomeWaiter
from stele.server.ui.app import WebUi
from stele.server.ui.sessions import COOKIE
from stele.server.webhooks import Webhooks
from stele_core.tasks import running
from workers.context import WorkerContext

DRAIN_SECONDS = 5.0
TRIM_SECONDS = 5.0


class ServerOptions(NamedTuple):
    host: str = "127.0.0.1"
    port: int = 3000
    webhook_host: str | None = None  # if it is not `host`
    webhook_port: int = 9090
    webhook_concurrency: int = 256
    allow_host: tuple[str, ...] = ()


class HttpServer:
    def __init__(self, context: WorkerContext, options: ServerOptions, access: ApiAccess) -> None:
        journal, registry = context.journal, context.registry
        self._context, self._options = context, options
        self._webhook_host = options.webhook_host or options.host
        execution_service, tasks = (
            ExecutionService(journal, registry),
            TaskRoutes(journal, registry),
        )
        self.endings, self.polls = OutcomeWaiter(journal, execution_service), tasks.polls
        self.routes = {
            **tasks.routes(),
            **ExecutionRoutes(journal, registry, execution_service, self.endings).routes(),
            **InspectionRoutes(journal, registry).routes(),
            **OperatingRoutes(journal, registry).routes(),
            **RejectedRoutes(journal).routes(),
            **CatalogRoutes(registry).routes(),
            **ScheduleRoutes(ScheduleService(journal, registry)).routes(),
            **RealmRoutes(registry, Realms(journal, registry)).routes(),
        }
        self.api = AppListener(WebUi(Api(access, registry, self.routes), access, journal, registry))
        visitors = WebhookAccess(self._webhook_host, options.allow_host)
        webhooks = Webhooks(visitors, context, self.endings, options.webhook_concurrency)
        # A browser sends its cookies to every port of a host, and this one runs users' code.
        self.webhooks = AppListener(webhooks, withheld=COOKIE)
        self._catalog_changed = asyncio.Event()
        journal.first.notifications.listeners.append(self._hear)

    @contextlib.asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        """The journal's signals must be running."""
        options = self._options
        await self._context.registry.refresh()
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
                await self._context.registry.refresh()
            self._context.sandbox.trim()

    def _hear(self, signal: Notification) -> None:
        if signal.catalog:
            self._catalog_changed.set()
