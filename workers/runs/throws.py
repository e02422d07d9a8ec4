"""Sends the messages, signals and escalations that a process throws.

Their receivers may be on other shards, so a throw is made first and then recorded. If the worker
dies in between, the runs that have had it ignore the repeat. A message's receiver is noted
beforehand, so that the repeat cannot choose another.
"""

import hashlib

from broker.executions.rejection import Rejection
from broker.processes.instances import ProcessService
from journal.model.transitions import Lease, NoteReceiver
from stele_core import ids
from stele_core.apps import turns
from workers.context import WorkerContext
from workers.replay.errors import FatalError
from workers.runs.history_writer import LeaseLost


async def send(throw: turns.Throw, lease: Lease, context: WorkerContext) -> None:
    service = ProcessService(context.journal, context.registry)
    stem = f"{lease.id} {lease.created.seed} {throw.number}"
    origin = hashlib.blake2b(stem.encode(), digest_size=12).hexdigest()

    async def note(receiver: str) -> None:
        step = NoteReceiver(lease.id, lease.token, origin, receiver)
        if await context.journal.of(lease.id).send(step) == "lease_lost":
            raise LeaseLost

    while True:
        await context.journal.of(lease.id).memory.wait()
        try:
            if throw.kind == "signal":
                await service.throw_signal(throw.name, lease.id, origin)
            elif throw.kind == "message":
                await service.throw_message(throw.name, lease.id, origin, note)
            elif parent := ids.parent_of(lease.id):
                await service.escalate(throw.name, bytes(throw.value).decode(), parent[0], origin)
            return
        except Rejection as rejection:
            if rejection.code != "no_room":
                message = f"The {throw.kind} {throw.name} was not sent. {rejection.message}"
                raise FatalError(message) from None
            for shard in context.journal.shards:
                await shard.memory.wait()
