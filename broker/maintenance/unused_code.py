"""Deletes deployments that nothing needs any more."""

from broker.catalog.definitions import Deployment
from broker.catalog.registry import Registry
from journal.journal import Journal
from journal.model.transitions import DeleteVersions

MAX_AT_ONCE = 50


class UnusedCodeCollector:
    def __init__(self, journal: Journal, registry: Registry) -> None:
        self._journal, self._registry = journal, registry
        self._unused: set[str] = set()

    async def sweep(self) -> None:
        """A version goes on the second pass that finds it unused: after the first, a worker with
        the catalog of a moment ago might still start something on it.
        """
        catalog = await self._registry.refresh()
        stored, used = await self._journal.read.version_usage()
        used |= {function.version for function in catalog.functions.values()}
        used |= {v for it in catalog.realms.values() for v in (it.offered, it.last_admitted) if v}
        unused = stored - await self._with_borrowed(used & stored) if stored - used else set()
        doomed, self._unused = sorted(unused & self._unused)[:MAX_AT_ONCE], unused
        if doomed:
            sources = await self._sources(set(doomed)) - await self._sources(stored - set(doomed))
            await self._journal.first.send(
                DeleteVersions(catalog.revision, doomed, sorted(sources))
            )

    async def _with_borrowed(self, versions: set[str]) -> set[str]:
        found, waiting = set(versions), list(versions)
        while waiting:
            borrowed = set((await self._registry.deployments.get(waiting.pop())).borrowed.values())
            waiting += borrowed - found
            found |= borrowed
        return found

    async def _sources(self, versions: set[str]) -> set[str]:
        deployments: list[Deployment] = [await self._registry.deployments.get(v) for v in versions]
        codes = [it.code for each in deployments for it in each.functions.values() if it.code]
        return {digest for code in codes for digest in code.files.values()}
