"""Copies the catalog from the first shard to the others, whose scripts read their own copy."""

import asyncio

from journal.journal import Journal
from journal.model.transitions import PublishCatalog
from journal.shard import Shard


class CatalogCopier:
    """Updates stale copies of the catalog. Any process that notices one does so."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._copying: dict[Shard, asyncio.Task[None]] = {}

    def is_stale(self, shard: Shard, revision: int) -> bool:
        """Whether a shard was last seen at another revision, and is not being updated."""
        return shard.revision != revision and shard not in self._copying

    async def copy(self, revision: int, timeout_seconds: float | None = None) -> None:
        """Update every stale copy. After the timeout, the copying goes on in the background."""
        for shard in self._journal.shards[1:]:
            if self.is_stale(shard, revision):
                self._copying[shard] = asyncio.create_task(self._copy_to(shard, revision))
        if self._copying:
            finished, _ = await asyncio.wait(self._copying.values(), timeout=timeout_seconds)
            for task in finished:
                task.result()

    async def _copy_to(self, shard: Shard, revision: int) -> None:
        try:
            if await shard.refresh_revision() == revision:
                return
            # Read the copy before the original, so that it is never replaced by an older one.
            copy_revision, copy = await shard.read.catalog()
            original_revision, original = await self._journal.read.catalog()
            step = PublishCatalog.between(copy_revision, copy, original)
            step.becomes = original_revision
            await shard.send(step)
        finally:
            del self._copying[shard]
