"""Renews the leases that a worker holds. Its heartbeat does so once a second."""

import asyncio
from collections.abc import Iterable

from journal.model.transitions import RenewLeases
from journal.shard import Shard
from workers.runs.run import BaseRun

RENEWALS_AT_ONCE = 1000


async def renew_leases(shard: Shard, runs: Iterable[BaseRun]) -> list[str]:
    """Renew the leases of those runs that are on this shard.

    Returns the ids of the runs that should poll Redis, as they have lost their lease or have news.
    This makes up for any notification that was lost.
    """
    held = [(run.lease.id, run.lease.token, run.known or 0) for run in runs if run.shard is shard]
    # At the front of the queue, so that a backlog of steps cannot make a lease expire.
    renewals = [
        shard.send(RenewLeases(held[start : start + RENEWALS_AT_ONCE]), first=True)
        for start in range(0, len(held), RENEWALS_AT_ONCE)
    ]
    verdicts = await asyncio.gather(*renewals)
    return [id for verdict in verdicts if verdict != "renewed" for id in verdict.ids]
