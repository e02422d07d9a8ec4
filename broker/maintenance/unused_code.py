"""Deletes the stored deployments and code that nothing uses any more."""

import asyncio
import contextlib

from broker.apps.unpublished import drop_unused_placeholders
from broker.catalog.registry import Registry
from journal.journal import Journal
from journal.model.transitions import DeleteVersions
from stele_core.errors import SteleError

SWEEP_SECONDS = 30.0
MAX_VERSIONS_PER_SWEEP = 50


class UnusedCodeCollector:
    """Deletes versions that no function, realm or execution refers to."""

    def __init__(self, journal: Journal, registry: Registry) -> None:
        self._journal = journal
        self._registry = registry
        self._unused_last_time: set[str] = set()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            with contextlib.suppress(SteleError):  # another dispatcher deleted what we were reading
                await self.sweep()

    async def sweep(self) -> None:
        """Delete the versions that this sweep and the previous one both found unused.

        One sweep is not enough, because a worker with a slightly older catalog might still start
        an execution on the version.
        """
        catalog = await self._registry.refresh()
        stored, used = await self._journal.read.version_usage()
        if await drop_unused_placeholders(self._journal, self._registry, used):
            return
        used |= {function.version for function in catalog.functions.values()}
        used.update(*(app.served for app in catalog.apps.values()))
        for realm in catalog.realms.values():
            used |= {version for version in (realm.offered, realm.last_admitted) if version}
        unused = stored - used
        if unused:
            unused -= await self._with_imported(used & stored)
        versions = sorted(unused & self._unused_last_time)[:MAX_VERSIONS_PER_SWEEP]
        self._unused_last_time = unused
        if versions:
            kept = stored - set(versions)
            sources = await self._sources(set(versions)) - await self._sources(kept)
            step = DeleteVersions(catalog.revision, versions, sorted(sources))
            await self._journal.first.send(step)

    async def _with_imported(self, versions: set[str]) -> set[str]:
        """Add every version that these import functions from, directly or not."""
        found = set(versions)
        unvisited = list(versions)
        while unvisited:
            deployment = await self._registry.deployments.get(unvisited.pop())
            imported = set(deployment.borrowed.values())
            unvisited += imported - found
            found |= imported
        return found

    async def _sources(self, versions: set[str]) -> set[str]:
        """Return the digests of all the files of these versions."""
        digests: set[str] = set()
        for version in versions:
            deployment = await self._registry.deployments.get(version)
            for function in deployment.functions.values():
                if function.code:
                    digests.update(function.code.files.values())
                if function.native and function.native.module_digest:
                    digests.add(function.native.module_digest)
        return digests
