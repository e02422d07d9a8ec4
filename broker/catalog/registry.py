"""Functions by name: those deployed now, and those that unfinished executions still need."""

import asyncio
from collections import defaultdict
from functools import cached_property
from typing import TypeVar

import msgspec

from broker.catalog.definitions import Deployment, Function, Installation, Schedule
from broker.catalog.settings import Settings
from broker.executions.rejection import Rejection
from broker.types.names import parse_name
from journal.journal import Journal
from journal.model.transitions import Limits, PublishCatalog
from sandbox.component.program import ComponentProgram
from sandbox.js.program import Program
from stele_core.errors import SteleError
from stele_core.text import quote, suggest

T = TypeVar("T")

MIRROR_SECONDS = 0.5  # so that a shard that is away holds up no other


class Catalog:
    """An immutable snapshot."""

    def __init__(
        self,
        revision: int,
        functions: dict[str, Function],
        settings: Settings,
        realms: dict[str, Installation],
        schedules: dict[str, Schedule],
        paused: frozenset[str] = frozenset(),
    ) -> None:
        self.revision, self.functions, self.settings = revision, functions, settings
        self.realms, self.schedules = realms, schedules
        self.paused = paused  # names of functions, which outlast a deploy or an undeploy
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

    def approval(self, handler: Function) -> str:
        """What a call of this handler is pinned to."""
        realm = self.realms[handler.realm or ""]
        if handler.name not in realm.approved or handler.version != realm.admitted:
            raise Rejection(
                "not_approved",
                f"{handler.name} is not approved. Its owner can look at it with "
                f"`stele realm preview {realm.name}`, and then approve it.",
            )
        return f"{realm.name} {realm.revision}"

    def is_in_force(self, approval: str | None) -> bool:
        name, _, revision = (approval or "").rpartition(" ")
        return name in self.realms and str(self.realms[name].revision) == revision

    def _hint(self, name: str) -> str:
        # Searching is slow, and a broken producer repeats one mistake many times.
        if name not in self._hints and len(self._hints) < 1000:
            choices = self._by_shorthand if name.startswith(".") else self.functions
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
        self.catalog = Catalog(-1, {}, Settings(), {}, {})
        self._journal = journal
        self._deployments: dict[str, Deployment] = {}
        self._unpublished: dict[str, bytes] = {}
        self._refreshing = asyncio.Lock()
        self._mirroring: dict[Journal, asyncio.Task[None]] = {}

    @property
    def shard_count(self) -> int:
        return len(self._journal.shards)

    @property
    def behind(self) -> bool:
        for shard in self._journal.shards:
            if shard.revision != self.catalog.revision and shard not in self._mirroring:
                return True
        return False

    async def current(self) -> Catalog:
        """The catalog as of the journal's last reply."""
        if self.behind:
            async with self._refreshing:
                if self.behind:
                    await self.refresh()
        return self.catalog

    async def refresh(self) -> Catalog:
        if (revision := await self._journal.read.revision()) != self.catalog.revision:
            revision, parts = await self._journal.read.catalog()
            versions = parts["catalog"]
            self.catalog = Catalog(
                revision,
                {name: await self.function(name, version) for name, version in versions.items()},
                msgspec.convert(_decoded(parts["settings"], int), Settings),
                _decoded(parts["realms"], Installation),
                _decoded(parts["schedules"], Schedule),
                frozenset(k for k, it in _decoded(parts["limits"], Limits).items() if it.paused),
            )
            wanted, self._unpublished = set(versions.values()), {}
            self._deployments = {v: d for v, d in self._deployments.items() if v in wanted}
        self._journal.revision = revision
        await self.spread(MIRROR_SECONDS)
        return self.catalog

    async def spread(self, seconds: float | None = None) -> None:
        """Have the other shards hold this catalog. Past `seconds`, go on without waiting."""
        for shard in self._journal.shards[1:]:
            if shard.revision != self.catalog.revision and shard not in self._mirroring:
                task = self._mirroring[shard] = asyncio.create_task(self._mirror(shard))
                task.add_done_callback(lambda _, it=shard: self._mirroring.pop(it))  # type: ignore[misc]
        if self._mirroring:
            for done in (await asyncio.wait(self._mirroring.values(), timeout=seconds))[0]:
                done.result()

    async def _mirror(self, shard: Journal) -> None:
        """Scripts read their own shard's copy. Whoever finds one out of date mends it."""
        shard.revision = await shard.read.revision()
        if shard.revision != self.catalog.revision:
            # In this order, so that a copy is never replaced by an older one.
            revision, copy = await shard.read.catalog()
            original, parts = await self._journal.read.catalog()
            step = PublishCatalog.between(revision, copy, parts)
            step.becomes = original
            await shard.send(step)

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

    async def runnable(self, function: Function) -> Program | ComponentProgram:
        if (code := function.code) is None or code.component is None:
            return await self.program(function)
        return ComponentProgram(
            runtime="workflow" if function.kind == "workflow" else "activity",
            export=function.name,
            digest=code.component.digest,
            read=lambda: self._assemble(code.files, function.version),
            memory_limit=self.catalog.settings.memory_limit,
            value_limit=self.catalog.settings.value_limit,
            interfaces=code.interfaces,
            with_json=code.component.with_json,
            muted=code.component.muted,
        )

    async def program(self, function: Function) -> Program:
        assert function.code is not None and function.kind not in ("stub", "external")
        code, files = function.code, {}
        stored = await self._journal.read.sources(list(code.files.values()))
        for (path, digest), source in zip(code.files.items(), stored, strict=True):
            if (source := self._unpublished.get(digest, source)) is None:
                raise _lost(function.version)
            files[path] = source.decode()
        limit = self.catalog.settings.memory_for(function.kind)
        program = Program(function.kind, code.entry, files, limit, code.interfaces)
        if function.handler:
            program.enter_by("bind", function.name.partition(".")[2], function.handler.class_name)
        elif function.kind == "webhook":
            program.enter_by("serve")
        else:
            program.ignores_result = function.returns.of[0] is None
        return program

    def preview(self, version: str, deployment: Deployment, sources: dict[str, bytes]) -> None:
        """Know a deployment that is not stored, so that it can be tried."""
        self._deployments[version] = deployment
        self._unpublished |= sources

    async def _assemble(self, digests: dict[str, str], version: str) -> bytes:
        """One piece to a round trip, so that other work goes between them."""
        pieces = []
        for number in range(len(digests)):
            [piece] = await self._journal.read.sources([digests[str(number)]])
            if (piece := self._unpublished.get(digests[str(number)], piece)) is None:
                raise _lost(version)
            pieces.append(piece)
        return b"".join(pieces)


def _decoded(stored: dict[str, str], kind: type[T]) -> dict[str, T]:
    return {name: msgspec.json.decode(value, type=kind) for name, value in stored.items()}


def load_deployment(stored: bytes, version: str) -> Deployment:
    deployment = msgspec.json.decode(stored, type=Deployment)
    for function in deployment.functions.values():
        function.app, function.realm, function.version = deployment.app, deployment.realm, version
    return deployment


def _lost(version: str) -> SteleError:
    return SteleError(
        "lost_code", f"The code of version {version} is gone from Redis. Deploy that code again."
    )
