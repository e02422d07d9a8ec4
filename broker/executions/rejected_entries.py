"""Resends or drops the rejected entries of the invocations stream."""

from broker.executions.rejection import Rejection
from journal.journal import Journal
from journal.model.transitions import DropRejected, ResendRejected

_GONE = "That entry has already been sent again or dropped, or its retention has passed."
_NOT_WHOLE = {
    "empty": "That entry was trimmed before it could be kept.",
    "cut": "That entry was too large to keep whole. Send it again from its producer.",
}


async def resend_rejected(journal: Journal, shard: int, entry: str) -> None:
    """Put a rejected entry back on its invocations stream."""
    verdict = await journal.shards[shard].send(ResendRejected(entry))
    if verdict == "unknown":
        raise Rejection("unknown_execution", _GONE)
    if verdict in _NOT_WHOLE:
        raise Rejection("invalid_request", _NOT_WHOLE[verdict])


async def drop_rejected(journal: Journal, shard: int, entry: str) -> None:
    verdict = await journal.shards[shard].send(DropRejected(entry))
    if not verdict.dropped:
        raise Rejection("unknown_execution", _GONE)


async def drop_all_rejected(journal: Journal, through: str | None = None) -> int:
    """Drop the entries up to the id `through`, or up to now. Returns how many there were."""
    step = DropRejected(through or str(await journal.read.time()), and_older=True)
    dropped = 0
    for shard in journal.shards:
        more = True
        while more:
            verdict = await shard.send(step)
            dropped += verdict.dropped
            more = verdict.more
    return dropped
