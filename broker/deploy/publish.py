"""Check an app, store it, and switch to it in one step."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import msgspec

from broker.catalog import Catalog, Registry, load_deployment
from broker.deploy.link import Linker, LinkError, Sources, interfaces_of
from broker.deploy.manifest import Manifest, read_manifest
from broker.deploy.tables import DeployError
from broker.functions import Code, Deployment, Function
from broker.wording import quote, suggest
from journal.errors import SteleError
from journal.journal import Journal
from journal.transitions import Publish
from sandbox.images import Sandbox


class Build(NamedTuple):
    """An app that is ready to publish over the catalog that it was checked against."""

    catalog: Catalog
    deployment: Deployment
    version: str
    stored: bytes
    sources: dict[str, bytes]
    warnings: list[str]

    @property
    def removed(self) -> list[str]:
        mine = _functions_of(self.catalog, self.deployment.app)
        return [name for name in mine if name not in self.deployment.functions]

    @property
    def unchanged(self) -> bool:
        versions = {f.version for f in _functions_of(self.catalog, self.deployment.app).values()}
        return versions == {self.version}


async def build(path: Path, app: str | None, catalog: Catalog, sandbox: Sandbox) -> Build:
    manifest = read_manifest(path)
    app = manifest.folder.resolve().name if app is None else app
    if not app or not app.isprintable():
        raise DeployError([f"{quote(app)} cannot name an app. Give a name with --name."])
    others = {name: f for name, f in catalog.functions.items() if f.app != app}
    functions = {entry.function.name: entry.function for entry in manifest.entries}
    problems = [
        f"{entry.place}: ffqn: It belongs to the app {quote(owner.app)}. Rename it, deploy "
        "with that app's --name, or undeploy that app."
        for entry in manifest.entries
        if (owner := others.get(entry.function.name))
    ]
    sources, warnings = await _link(manifest, others | functions, sandbox, problems)
    if problems:
        raise DeployError(problems)

    imported = {
        target
        for function in functions.values()
        for bindings in (function.code.interfaces.values() if function.code else ())
        for _, target in bindings.values()
    }
    borrowed = {name: others[name].version for name in imported & others.keys()}
    deployment = Deployment(app=app, functions=functions, borrowed=borrowed)
    stored = msgspec.json.encode(deployment, order="deterministic")
    version = hashlib.sha256(stored).hexdigest()[:16]
    return Build(catalog, load_deployment(stored, version), version, stored, sources, warnings)


async def deploy(
    path: Path, app: str | None, journal: Journal, registry: Registry, sandbox: Sandbox
) -> Build:
    while True:
        built = await build(path, app, await registry.refresh(), sandbox)
        await journal.read.store_code({built.version: built.stored}, built.sources)
        functions = built.deployment.functions
        step = Publish(
            built.catalog.revision,
            dict.fromkeys(functions, built.version),
            built.removed,
            {name: function.at_once for name, function in functions.items() if function.at_once},
        )
        if built.unchanged or await journal.send(step) == "published":
            return built


async def undeploy(app: str, journal: Journal, registry: Registry) -> list[str]:
    """Its unfinished executions carry on, as their code stays stored."""
    while True:
        catalog = await registry.refresh()
        if not (names := list(_functions_of(catalog, app))):
            hint = suggest(app, {function.app for function in catalog.functions.values()})
            raise SteleError(
                "unknown_app",
                f"No app {quote(app)} is deployed.{hint or ' `stele functions` lists the apps.'}",
            )
        if await journal.send(Publish(catalog.revision, removed=names)) == "published":
            return names


def _functions_of(catalog: Catalog, app: str) -> dict[str, Function]:
    return {name: function for name, function in catalog.functions.items() if function.app == app}


async def _link(
    manifest: Manifest, callable: dict[str, Function], sandbox: Sandbox, problems: list[str]
) -> tuple[dict[str, bytes], list[str]]:
    """Give each function its code. Returns the sources by digest, and any warnings."""
    await sandbox.warm()
    files, available = Sources(manifest.folder), interfaces_of(callable.values())
    sources: dict[str, bytes] = {}
    warnings: list[str] = []
    linked: dict[tuple[str, str | None], Code] = {}
    for entry in manifest.entries:
        function = entry.function
        warnings += [
            f"{entry.place}: allowed_host {quote(host.pattern)} lists no methods, so it allows "
            'nothing. Add methods = ["GET"] or methods = "*".'
            for host in function.allowed_hosts
            if not host.methods
        ]
        if function.kind in ("stub", "external"):
            continue
        if entry.path and (code := linked.get((function.kind, entry.path))):
            function.code = code
            continue
        try:
            linker = Linker(entry, files, available)
            if not await linker.link(sandbox):
                warnings.append(
                    f"{manifest.folder / linker.program.entry} has no default export, so every "
                    f"call of {function.name} will fail. Add `export default function`."
                )
        except LinkError as error:
            problems.append(str(error))
            continue
        program, digests = linker.program, {}
        for path, text in program.files.items():
            digests[path] = hashlib.sha256(text.encode()).hexdigest()
            sources[digests[path]] = text.encode()
        function.code = linked[function.kind, entry.path] = Code(
            entry=program.entry, files=digests, interfaces=dict(program.interfaces)
        )
    return sources, warnings
