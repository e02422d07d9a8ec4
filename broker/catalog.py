"""Functions by name: those deployed now, and those that unfinished executions still need."""

import asyncio
from collections import defaultdict
from functools import cached_property

import msgspec

from broker.functions import Deployment, Function
from broker.rejection import Rejection
from broker.settings import Settings
from broker.wit import parse_name
from broker.wording import quote, suggest
from journal.errors import SteleError
from journal.journal import Journal
from sandbox.program import Program


class Catalog:
    """An immutable snapshot."""

    def __init__(self, revision: int, functions: dict[str, Function], settings: Settings) -> None:
        self.revision, self.functions, self.settings = revision, functions, settings
        self._hints: dict[str, str] = {}

    def find(self, name: str) -> Function:
        if function := self.functions.get(name):
            return function
        matches = self._by_shorthand.get(name, [])
        if len(matches) == 1:
            return matches[0]
        if matches:
            names = ", ".join(sorted(function.name for function in matches))
            raise Rejection("unknown_function", f"{name} could mean {names}. Give the full name.")
        raise Rejection(
            "unknown_function",
            f"No function {quote(name, 200)} is deployed.{self._hint(name[:200])}",
        )

    def newest(self, function: Function) -> Function:
        """The deployed function with this name and signature, or else this one."""
        deployed = self.functions.get(function.name, function)
        same = deployed is function or deployed.signature == function.signature
        return deployed if same else function

    def _hint(self, name: str) -> str:
        # Searching is slow, and a broken producer repeats one mistake many times.
        if name not in self._hints and len(self._hints) < 1000:
            choices = self._by_shorthand if "/" not in name or name[0] == "." else self.functions
            self._hints[name] = suggest(name, choices)
        return self._hints.get(name) or " `stele functions` lists those that are."

    @cached_property
    def _by_shorthand(self) -> dict[str, list[Function]]:
        found = defaultdict(list)
        for function in self.functions.values():
            if name := parse_name(function.name):
                found[name.shorthand()].append(function)
        return dict(found)


class Registry:
    """Keeps the catalog current, and remembers deployments, which never change."""

    def __init__(self, journal: Journal) -> None:
        self.catalog = Catalog(-1, {}, Settings())
        self._journal = journal
        self._deployments: dict[str, Deployment] = {}
        self._unpublished: dict[str, bytes] = {}
        self._refreshing = asyncio.Lock()

    @property
    def behind(self) -> bool:
        return self.catalog.revision != self._journal.revision

    async def current(self) -> Catalog:
        """The catalog as of the journal's last reply."""
        if self.behind:
            async with self._refreshing:
                if self.behind:
                    await self.refresh()
        return self.catalog

    async def refresh(self) -> Catalog:
        revision, versions, stored = await self._journal.read.catalog()
        if revision != self.catalog.revision:
            functions = {name: await self.function(name, v) for name, v in versions.items()}
            self.catalog = Catalog(revision, functions, msgspec.convert(stored, Settings))
            wanted = set(versions.values())
            self._deployments = {v: d for v, d in self._deployments.items() if v in wanted}
        self._journal.revision = revision
        return self.catalog

    async def function(self, name: str, version: str) -> Function:
        return (await self.deployment(version)).functions[name]

    async def deployment(self, version: str) -> Deployment:
        if version not in self._deployments:
            [stored] = await self._journal.read.versions([version])
            if stored is None:
                raise _lost(version)
            self._deployments[version] = load_deployment(stored, version)
        return self._deployments[version]

    async def peers(self, deployment: Deployment) -> dict[str, Function]:
        """The functions that this deployment's code was written against."""
        if not deployment.borrowed:
            return deployment.functions
        borrowed = {name: await self.function(name, v) for name, v in deployment.borrowed.items()}
        return borrowed | deployment.functions

    async def program(self, function: Function) -> Program:
        assert function.code is not None and function.kind not in ("stub", "external")
        code, files = function.code, {}
        stored = await self._journal.read.sources(list(code.files.values()))
        for (path, digest), source in zip(code.files.items(), stored, strict=True):
            if (source := self._unpublished.get(digest, source)) is None:
                raise _lost(function.version)
            files[path] = source.decode()
        limit = self.catalog.settings.memory_limit
        return Program(function.kind, code.entry, files, limit, code.interfaces)

    def preview(self, version: str, deployment: Deployment, sources: dict[str, bytes]) -> None:
        """Know a deployment that is not stored, so that it can be tried."""
        self._deployments[version], self._unpublished = deployment, sources


def load_deployment(stored: bytes, version: str) -> Deployment:
    deployment = msgspec.json.decode(stored, type=Deployment)
    for function in deployment.functions.values():
        function.app, function.version = deployment.app, version
    return deployment


def _lost(version: str) -> SteleError:
    return SteleError(
        "lost_code", f"The code of version {version} is gone from Redis. Deploy that code again."
    )
