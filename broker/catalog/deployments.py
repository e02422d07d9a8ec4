"""Reads stored deployments and their code, including those that only old executions need."""

from collections.abc import Collection, Sequence

import msgspec

from broker.catalog.definitions import Deployment, Function
from journal.read.queries import Queries
from stele_core.errors import SteleError


class DeploymentStore:
    """Finds deployments by version. They never change, so it caches them."""

    def __init__(self, read: Queries) -> None:
        self._read = read
        self._cached: dict[str, Deployment] = {}
        self._unpublished_sources: dict[str, bytes] = {}  # by digest

    async def get(self, version: str) -> Deployment:
        if version not in self._cached:
            [stored] = await self._read.versions([version])
            if stored is None:
                raise _lost_code(version)
            self._cached[version] = load_deployment(stored, version)
        return self._cached[version]

    async def function(self, name: str, version: str) -> Function:
        return (await self.get(version)).functions[name]

    async def peers(self, version: str) -> dict[str, Function]:
        """Return the functions that a deployment's code was written against, by name."""
        deployment = await self.get(version)
        if not deployment.borrowed:
            return deployment.functions
        borrowed = {
            name: await self.function(name, its_version)
            for name, its_version in deployment.borrowed.items()
        }
        return borrowed | deployment.functions

    async def sources(self, version: str, digests: Sequence[str]) -> list[bytes]:
        """Return files of a version's code, in the order of their digests."""
        sources = []
        for digest, stored in zip(digests, await self._read.sources(digests), strict=True):
            source = self._unpublished_sources.get(digest, stored)
            if source is None:
                raise _lost_code(version)
            sources.append(source)
        return sources

    def preview(self, version: str, deployment: Deployment, sources: dict[str, bytes]) -> None:
        """Serve a deployment that is not stored yet, so that its code can be checked."""
        self._cached[version] = deployment
        self._unpublished_sources |= sources

    def keep_only(self, versions: Collection[str]) -> None:
        """Drop every other version from the cache, and the code of previews."""
        self._cached = {kept: self._cached[kept] for kept in self._cached.keys() & versions}
        self._unpublished_sources = {}


def load_deployment(stored: bytes, version: str) -> Deployment:
    """Decode a deployment, and tell each of its functions where it comes from."""
    deployment = msgspec.json.decode(stored, type=Deployment)
    for function in deployment.functions.values():
        function.app = deployment.app
        function.realm = deployment.realm
        function.version = version
    return deployment


def _lost_code(version: str) -> SteleError:
    return SteleError(
        "lost_code", f"The code of version {version} is gone from Redis. Deploy that code again."
    )
