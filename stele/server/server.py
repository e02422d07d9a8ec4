"""Assembles the HTTP server. It keeps no state that is not in Redis."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import NamedTuple

from broker.executions.service import ExecutionService
from broker.realms.approvals import ApprovalService
from broker.schedules.service import ScheduleService
from journal.redis.notifications import Notification
from stele.server.api.app import Api
from stele.server.api.catalog import CatalogRoutes
from stele.server.api.deletion import DeletionRoutes
from stele.server.api.executions import ExecutionRoutes
from stele.server.api.external_tasks import TaskRoutes
from stele.server.api.inspection import InspectionRoutes
from stele.server.api.messages import MessageRoutes
from stele.server.api.operating import OperatingRoutes
from stele.server.api.processes import ProcessRoutes
from stele.server.api.realms import RealmRoutes
from stele.server.api.rejected import RejectedRoutes
from stele.server.api.schedules import ScheduleRoutes
from stele.server.api.streams import StreamRoutes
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
    """Where the server listens, and its limits on webhooks."""

    host: str = "127.0.0.1"
    port: int = 3000
    webhook_host: str | None = None  # if it is not `host`
    webhook_port: int = 9090
    webhook_concurrency: int = 256
    allow_host: tuple[str, ...] = ()


class HttpServer:
    """The API port, the webhook port, and the background loops that serve them."""

    def __init__(self, context: WorkerContext, options: ServerOptions, access: ApiAccess) -> None:
        journal = context.journal
        registry = context.registry
        self._context = context
        self._options = options
        self._webhook_host = options.webhook_host or options.host
        execution_service = ExecutionService(journal, registry)
        tasks = TaskRoutes(journal, registry)
        self.outcome_waiter = OutcomeWaiter(journal, execution_service)
        self.polls = tasks.polls
        self._streams = StreamRoutes(journal)
        self.routes = {
            **tasks.routes(),
            **self._streams.routes(),
            **ExecutionRoutes(journal, registry, execution_service, self.outcome_waiter).routes(),
            **DeletionRoutes(journal, registry).routes(),
            **InspectionRoutes(journal, registry).routes(),
            **MessageRoutes(journal, registry, execution_service).routes(),
            **OperatingRoutes(journal, registry).routes(),
            **ProcessRoutes(journal, registry).routes(),
            **RejectedRoutes(journal).routes(),
            **CatalogRoutes(registry).routes(),
            **ScheduleRoutes(ScheduleService(journal, registry)).routes(),
            **RealmRoutes(registry, ApprovalService(journal, registry)).routes(),
        }
        self.api = AppListener(WebUi(Api(access, registry, self.routes), access, journal, registry))
        webhook_access = WebhookAccess(self._webhook_host, options.allow_host)
        webhooks = Webhooks(
            webhook_access, context, self.outcome_waiter, self._streams, options.webhook_concurrency
        )
        # A browser sends its cookies to every port of a host, and this one runs users' code.
        self.webhooks = AppListener(webhooks, withheld=COOKIE)
        self._catalog_changed = asyncio.Event()
        journal.first.notifications.listeners.append(self._on_notification)

    @contextlib.asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        """Serve both ports during a block. The journal must be receiving notifications."""
        options = self._options
        await self._context.registry.refresh()
        async with running(self.polls.run(), self.outcome_waiter.run(), self._maintain()):
            try:
                await self.api.open(options.host, options.port, "--port")
                await self.webhooks.open(self._webhook_host, options.webhook_port, "--webhook-port")
                yield
            finally:
                await self.drain(0.01)

    async def drain(self, seconds: float = DRAIN_SECONDS) -> None:
        """Stop listening, answer the long polls, and give other requests `seconds` to finish."""
        self.api.stop_listening()
        self.webhooks.stop_listening()
        self._streams.close()
        await self.polls.close()
        await asyncio.gather(self.api.close(seconds), self.webhooks.close(seconds))

    async def _maintain(self) -> None:
        """Refresh the catalog when it changes, and trim the sandbox's caches."""
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(TRIM_SECONDS):
                    await self._catalog_changed.wait()
                self._catalog_changed.clear()
                await self._context.registry.refresh()
            self._context.sandbox.trim()

    def _on_notification(self, notification: Notification) -> None:
        if notification.catalog:
            self._catalog_changed.set()
