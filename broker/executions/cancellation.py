"""Cancels executions for an operator, or predicts what a cancellation would do.

The cancellation itself, and its spread to children, is in journal/lua/lib/executions/.
"""

from broker.catalog.registry import Registry
from broker.executions.rejection import Rejection, VerdictRejection
from broker.executions.service import ExecutionService
from journal.journal import Journal
from journal.model.transitions import CheckCancel, Requester
from stele_core import ids


class CancellationService:
    """Cancels one execution, for the command line and the web pages."""

    def __init__(self, journal: Journal, registry: Registry) -> None:
        self._journal = journal
        self._execution_service = ExecutionService(journal, registry)

    async def cancel(self, id: str, *, force: bool = False, dry_run: bool = False) -> bool:
        """Cancel an execution or a delay. Return False if it was already cancelled."""
        if not dry_run:
            return await self._execution_service.cancel(id, Requester(), force) == "cancelled"
        if ids.find_delay(id):
            raise Rejection("invalid_request", "A delay has no dry run. Leave out --dry-run.")
        verdict = await self._journal.of(id).send(CheckCancel(id, force))
        if verdict not in ("cancellable", "cancelling"):
            raise VerdictRejection(verdict, id)
        return verdict == "cancellable"
