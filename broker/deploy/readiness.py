"""Asks the running workers whether they have the variables that a deployment needs."""

import asyncio
import contextlib

from broker.catalog.catalog import Catalog
from broker.catalog.definitions import Deployment, Function
from journal.model.reports import WorkerReport
from journal.read.queries import Queries
from stele_core.globs import matches

WAIT_SECONDS = 3.0  # a worker reports once a second
POLL_SECONDS = 0.05


async def missing_variables(deployment: Deployment, catalog: Catalog, read: Queries) -> list[str]:
    """Returns a warning for each function whose variables no eligible worker has.

    `catalog` holds the deployment, and only reports on it or on a later one count.
    """
    with_variables = [
        function for function in deployment.functions.values() if _needs_variables(function)
    ]
    if not with_variables:
        return []
    workers = await _reports_since(catalog.revision, read)
    warnings = []
    for function in with_variables:
        eligible = [worker for worker in workers if matches(worker.only, function.name)]
        lacks = [worker.lacks.get(function.name, []) for worker in eligible]
        if lacks and all(lacks):
            fewest = min(lacks, key=len)
            warnings.append(
                f"No running worker has {', '.join(fewest)}, so the calls of "
                f"{function.name} will wait. Start a worker that has what it needs."
            )
    return warnings


def _needs_variables(function: Function) -> bool:
    """Whether a worker reads variables for it. A webhook runs in the server, which has its own."""
    return function.kind != "webhook" and bool(function.secrets or function.variables)


async def _reports_since(revision: int, read: Queries) -> list[WorkerReport]:
    """Waits until every worker reports on this revision. Returns no reports after a timeout."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(WAIT_SECONDS):
            while True:
                workers = await read.workers()
                if all(worker.revision >= revision for worker in workers):
                    return workers
                await asyncio.sleep(POLL_SECONDS)
    return []
