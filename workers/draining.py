"""Shuts a worker down gracefully, so that no work is lost and no attempt is used up."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence

from journal.model.transitions import Heartbeat
from journal.shard import Shard
from workers.runs.attempt import Attempt
from workers.runs.run import BaseRun

FLUSH_SECONDS = 3.0


class Drain:
    """Hands back a worker's workflows at once, and its attempts after a grace period."""

    def __init__(self, runs: Mapping[str, BaseRun], shards: Sequence[Shard]) -> None:
        self.has_begun = False
        self.is_over = False  # the grace period has ended
        self.emptied = asyncio.Event()  # the worker sets this when its last run ends
        self._runs = runs
        self._shards = shards

    async def run(self, grace_seconds: float, hurry: asyncio.Event | None) -> None:
        """Drain the worker. Setting `hurry` ends the grace period early."""
        self.has_begun = True
        self.hand_back_runs()
        waits = [asyncio.create_task(event.wait()) for event in (self.emptied, hurry) if event]
        if self._runs:
            await asyncio.wait(waits, timeout=grace_seconds, return_when=asyncio.FIRST_COMPLETED)
        for wait in waits:
            wait.cancel()
        self.is_over = True
        self.hand_back_runs()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(FLUSH_SECONDS):
                # Twice, as a batch that was already in flight may bring leases to hand back.
                for _ in range(2):
                    await asyncio.gather(*(shard.send(Heartbeat()) for shard in self._shards))

    def hand_back_runs(self) -> None:
        """Release every lease, except those of attempts that are still in their grace period."""
        for run in list(self._runs.values()):
            if self.is_over or not isinstance(run, Attempt):
                run.hand_back()
