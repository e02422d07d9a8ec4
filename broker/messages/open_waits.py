"""Finds the waits that a message or a signal matches, on every shard, and answers them."""

import asyncio
import hashlib
import time
from collections.abc import AsyncIterator

import msgspec

from broker.executions.rejection import Rejection
from journal.journal import Journal
from journal.model import subscriptions
from journal.model.transitions import Correlate, CorrelateVerdict
from stele_core.text import quote

CATCH_UP_SECONDS = 3.0  # how long a sender waits for a run to act on its earlier events
PAGE_LENGTH = 100
_SHORTEST_PAUSE = 0.001
_LONGEST_PAUSE = 0.05


def correlation(prefixes: list[str], value: str, key: str | None = None, id: str = "") -> Correlate:
    """Returns the step that sends a value to one wait. A `key` makes a repeat do nothing."""
    step = Correlate(id, prefixes, "only", value, key)
    if key is not None:
        canonical = msgspec.json.encode((prefixes, msgspec.json.decode(value)), order="sorted")
        step.digest = hashlib.blake2b(canonical, digest_size=8).hexdigest()
    return step


class OpenWaits:
    """Reads the index of open waits, and sends `Correlate` steps to the workflows in it."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    async def find(self, prefixes: list[str], limit: int) -> list[str]:
        """Returns the ids in the first few matching entries of each shard."""
        reads = [
            shard.read.subscriptions(prefix, "", limit)
            for shard in self._journal.shards
            for prefix in prefixes
        ]
        entries = [entry for page in await asyncio.gather(*reads) for entry in page]
        return list(dict.fromkeys(map(subscriptions.workflow_of, entries)))

    async def pages(self, prefix: str) -> AsyncIterator[list[str]]:
        """Yields the ids of all the workflows that have an entry with this prefix."""
        for shard in self._journal.shards:
            last = ""
            while entries := await shard.read.subscriptions(prefix, last, PAGE_LENGTH):
                last = entries[-1]
                yield [subscriptions.workflow_of(entry) for entry in entries]

    async def send(
        self, step: Correlate, id: str, deadline: float | None = None
    ) -> CorrelateVerdict:
        """Sends a step to a workflow, once that has acted on everything that came before.

        Past the deadline, a step for its `only` wait is refused, and any other is sent regardless.
        """
        step = msgspec.structs.replace(step, id=id)
        deadline = deadline or time.monotonic() + CATCH_UP_SECONDS
        pause = _SHORTEST_PAUSE
        while (verdict := await self._journal.of(id).send(step)) == "behind":
            if time.monotonic() < deadline:
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)
            elif step.waits == "only":
                raise Rejection(
                    "unavailable",
                    f"The message was not delivered, as {quote(id, 400)} has yet to act on earlier "
                    "events. Check that a worker is running and the run is not paused, and resend.",
                )
            else:
                step.force = True
        return verdict
