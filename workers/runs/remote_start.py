"""Starts a debounced execution for a workflow, when its key belongs on another shard.

Such a start cannot be in the same commit as its event. So it is made first, under an id that a
replay derives again, and is then recorded. If the worker dies in between, the repeat does nothing.
"""

import hashlib
import itertools

from broker.executions.admission import from_arguments
from broker.executions.options import read_options
from broker.executions.rejection import Rejection
from broker.executions.requests import Invocation
from broker.executions.service import ExecutionService
from journal.model.transitions import Lease, Requester
from journal.shard import Shard
from stele_core.apps import turns
from stele_core.execution_options import OPTION_NAMES
from workers.context import WorkerContext


def is_remote(start: turns.Start, shard: Shard) -> bool:
    key = start.options.get("debounce_key")
    if not isinstance(key, str) or "id" in start.options or "at" in start.options:
        return False
    return not shard.owns_debounce(key)


async def start_remotely(start: turns.Start, lease: Lease, context: WorkerContext) -> str:
    """Returns the id under which it was submitted, or raises a `Rejection`."""
    journal = context.journal
    options = read_options(*map(start.options.get, OPTION_NAMES))
    function = (await context.registry.refresh()).find(start.function)
    params = from_arguments(function, start.params)

    origin = f"{lease.id} {lease.created.seed} {start.number}"
    stem = hashlib.blake2b(origin.encode(), digest_size=12).hexdigest()
    candidates = (f"{stem}~{count}" for count in itertools.count())
    key = start.options["debounce_key"]
    id = next(id for id in candidates if journal.of(id).owns_debounce(key))

    request = Invocation(function=function.name, id=id, params=params and bytes(params))
    request.options = options
    service = ExecutionService(journal, context.registry)
    while True:
        await journal.of(id).memory.wait()
        try:
            await service.start(request, Requester())
        except Rejection as rejection:
            if rejection.code == "no_room":
                continue
            # A conflict is this same start, made with a reading of the clock that was never stored.
            if rejection.code != "conflict":
                raise
        return id
