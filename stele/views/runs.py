"""The runs of one id: the latest, and the earlier ones that retention has not deleted yet."""

import sys

from broker.executions.service import find
from broker.executions.status import describe_execution
from journal.model.execution import ExecutionState
from journal.read.queries import Queries
from stele.views.records import View
from stele_core import ids
from stele_core.text import moment


async def runs_of(
    read: Queries, id: str, limit: int, before: int = sys.maxsize
) -> list[ExecutionState]:
    """Return the runs numbered below `before`, newest first. `id` may be that of any of them."""
    latest = await find(read, ids.without_run(id))
    found = [latest] if latest.run < before else []
    if latest.run > 1:
        found += await read.earlier_runs(latest.id, min(before, latest.run), limit)
    return found[:limit]


def describe_run(run: ExecutionState) -> View:
    """Return a run's status, with its own start even if it continues another."""
    created = moment(run.run_created or run.created)
    return describe_execution(run) | {"run": run.run, "created": created}


async def parent_run(read: Queries, id: str) -> ExecutionState | None:
    """Return the run that started a child, which may be an earlier one."""
    parentage = ids.parent_of(id)
    if parentage is None or (parent := await read.execution(parentage[0])) is None:
        return None
    number = ids.run_of(parentage[1])
    if number == parent.run:
        return parent
    return await read.execution(ids.of_run(parent.id, number)) or parent
