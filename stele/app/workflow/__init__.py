"""Runs an `async def` workflow on an event loop whose clock and timers are the journal's."""

from stele.app.workflow.active import current_run, outside_run
from stele.app.workflow.install import install
from stele.app.workflow.run import Progress, WorkflowLoop

__all__ = ["Progress", "WorkflowLoop", "current_run", "install", "outside_run"]
