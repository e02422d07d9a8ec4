"""Cancels executions for an operator, or predicts what a cancellation would do.

The cancellation itself, and its spread to children, is in journal/lua/lib/executions/.
"""

from broker.catalog.registry import Registry
from broker.executions.rejection import Rejection, VerdictRejection
from broker.executions.service import ExecutionService, find
from journal.journal import Journal
from journal.model.transitions import Requester
from stele_core import ids


class CancellationService:
    """Cancels one execution, for the command line and the web pages."""

    def __init__(self, journal: Journal, registry: Registry) -> None:
        self._read = journal.read
        self._registry = registry
        self._execution_service = ExecutionService(journal, registry)

    async def cancel(self, id: str, *, force: bool = False, dry_run: bool = False) -> bool:
        """Cancel an execution or a delay. Return False if it was already cancelled."""
        if not dry_run:
            return await self._execution_service.cancel(id, Requester(), force) == "cancelled"
        # A dry run must decide as cancellation.lua does.
        if ids.find_delay(id):
            raise Rejection("invalid_request", "A delay has no dry run. Leave out --dry-run.")
        execution = await find(self._read, id)
        if execution.state == "finished" and execution.outcome != "cancelled":
            raise VerdictRejection("finished", id)
        if (
            execution.state == "finished"
            or execution.cancel == "force"
            or (execution.cancel and not force)
        ):
            return False
        needs_consent = execution.kind == "workflow" and not force
        if (
            needs_consent
            and not (
                await self._registry.deployments.function(execution.name, execution.version)
            ).on_cancel
        ):
            raise VerdictRejection("not_cancellable", id)
        return True
