"""Keeps a process's snapshot of the catalog up to date."""

import asyncio
from typing import TypeVar

import msgspec

from broker.catalog.catalog import Catalog
from broker.catalog.definitions import AppVersions, CronSchedule, Installation
from broker.catalog.deployments import DeploymentStore
from broker.catalog.settings import Settings
from broker.catalog.shard_copies import CatalogCopier
from journal.journal import Journal
from journal.model.transitions import Limits

T = TypeVar("T")

COPY_TIMEOUT_SECONDS = 0.5  # so that an unreachable shard does not hold up the others


class Registry:
    """Holds the current `catalog`, and reloads it when a shard reports another revision."""

    def __init__(self, journal: Journal) -> None:
        self.catalog = Catalog(-1, {}, Settings(), {}, {})
        self.deployments = DeploymentStore(journal.read)
        self.copier = CatalogCopier(journal)
        self._journal = journal
        self._refreshing = asyncio.Lock()

    @property
    def shard_count(self) -> int:
        return len(self._journal.shards)

    @property
    def is_stale(self) -> bool:
        """Whether a shard has reported a revision other than that of `catalog`."""
        revision = self.catalog.revision
        for shard in self._journal.shards:
            if shard.revision != revision and self.copier.is_stale(shard, revision):
                return True
        return False

    async def current(self) -> Catalog:
        """Return the catalog as of the shards' last replies. This seldom needs a round trip."""
        if self.is_stale:
            async with self._refreshing:
                if self.is_stale:
                    await self.refresh()
        return self.catalog

    async def refresh(self) -> Catalog:
        """Return the catalog as Redis has it now."""
        if await self._journal.first.refresh_revision() != self.catalog.revision:
            self.catalog = await self._load()
            versions = {function.version for function in self.catalog.functions.values()}
            versions.update(*(app.served for app in self.catalog.apps.values()))
            self.deployments.keep_only(versions)
        await self.copier.copy(self.catalog.revision, COPY_TIMEOUT_SECONDS)
        return self.catalog

    async def _load(self) -> Catalog:
        revision, parts = await self._journal.read.catalog()
        functions = {
            name: await self.deployments.function(name, version)
            for name, version in parts["catalog"].items()
        }
        limits = _decoded(parts["limits"], Limits)
        catalog = Catalog(
            revision,
            functions,
            settings=msgspec.convert(_decoded(parts["settings"], int), Settings),
            realms=_decoded(parts["realms"], Installation),
            schedules=_decoded(parts["schedules"], CronSchedule),
            paused=frozenset(name for name, limit in limits.items() if limit.paused),
            apps=_decoded(parts["apps"], AppVersions),
        )
        for app in catalog.apps.values():
            for version in app.served:
                for name, function in (await self.deployments.get(version)).functions.items():
                    catalog.served.setdefault(name, []).append(function)
        return catalog


def _decoded(stored: dict[str, str], kind: type[T]) -> dict[str, T]:
    return {name: msgspec.json.decode(value, type=kind) for name, value in stored.items()}
