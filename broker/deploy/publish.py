"""Checks an app, stores its code, and switches the catalog to it atomically."""

import asyncio
import hashlib
from collections.abc import Collection
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from broker.apps.publishing import name_conflict, versions_served
from broker.catalog.changes import CatalogChange, change_catalog
from broker.catalog.definitions import Code, CronSchedule, Deployment, Function, Installation
from broker.catalog.deployments import load_deployment
from broker.catalog.registry import Registry
from broker.deploy.app.reader import APP_FILES, CodeApp, default_name, read_app
from broker.deploy.bpmn import planning as bpmn
from broker.deploy.component.builder import ComponentBuilder
from broker.deploy.javascript.linker import Linker, LinkError, Sources, add_sources, interfaces_of
from broker.deploy.javascript.load_check import check_loading
from broker.deploy.manifest import access, flow_control
from broker.deploy.manifest.reader import Manifest, read_manifest
from broker.deploy.manifest.tables import DeployError
from broker.deploy.realm.evaluation import REALM, read_realm
from broker.executions.rejection import Rejection
from broker.realms import approvals
from broker.schedules.service import check_schedule
from journal.journal import Journal
from sandbox.loader import Sandbox
from stele_core.errors import SteleError
from stele_core.text import cannot_use, quote, suggest

MANIFEST = "deployment.toml"


class Build(Struct):
    """An app that is ready to store. `deployment` and `version` are those of its manifest."""

    deployment: Deployment
    version: str = ""
    realm: Installation | None = None
    processes: dict[str, Function] = {}  # those of its diagrams, with their topics
    schedules: list[tuple[CronSchedule, str]] | None = None  # its manifest's, with their places
    stored: dict[str, bytes] = {}  # by version
    sources: dict[str, bytes] = {}  # by digest
    warnings: list[str] = []
    broken: list[str] = []  # those warnings that say that every call of a function will fail
    removed: list[str] = []
    unchanged: bool = False

    def add(
        self, deployment: Deployment, digits: int, registry: Registry
    ) -> tuple[str, Deployment]:
        """Adds a deployment to store.

        Returns its version, a hash of `digits` digits, and a copy.
        """
        stored = msgspec.json.encode(deployment, order="deterministic")
        version = hashlib.sha256(stored).hexdigest()[:digits]
        self.stored[version] = stored
        registry.deployments.preview(
            version, loaded := load_deployment(stored, version), self.sources
        )
        return version, loaded


async def plan(
    change: CatalogChange,
    path: Path,
    app: str | None,
    registry: Registry,
    sandbox: Sandbox,
    approve: Collection[str] = (),
) -> Build:
    """Applies a deploy to `change`, and stores nothing.

    A folder replaces the whole app. A file replaces only its own processes, its realm, or the rest.
    """
    try:
        return await _plan(change, path, app, registry, sandbox, approve)
    except OSError as error:  # even asking whether a file exists can fail
        raise DeployError([cannot_use(error)]) from None


async def _plan(
    change: CatalogChange,
    path: Path,
    app: str | None,
    registry: Registry,
    sandbox: Sandbox,
    approve: Collection[str],
) -> Build:
    manifest, realm = locate(path)
    module = locate_module(path)
    if app is None:
        folder = path if path.is_dir() else path.parent
        app = default_name(folder) if module else folder.resolve().name
    if not app or not app.isprintable():
        raise DeployError([f"{quote(app)} cannot name an app. Give a name with --name."])
    if app in change.apps:
        raise DeployError([f"{quote(app)} is the name of a Python app. Give another with --name."])
    if approve and not realm:
        raise DeployError([f"{path} has no {REALM}, so there is nothing to approve."])
    built = Build(Deployment(app=app, functions={}))
    problems = []
    bpmn.withdraw_implicit_topics(change)
    try:
        if realm or path.is_dir():
            await _plan_realm(change, built, realm, registry, sandbox, approve)
    except DeployError as error:
        problems += error.problems
    try:
        if manifest or module or path.is_dir():
            await _plan_manifest(change, built, manifest, module, registry, sandbox)
    except DeployError as error:
        problems += error.problems
    try:
        if path.is_dir() or bpmn.locate_diagrams(path):
            await _plan_processes(change, built, path, registry, sandbox)
    except DeployError as error:
        problems += error.problems
    await bpmn.add_implicit_topics(change, registry)
    problems += _plan_schedules(change, built)
    for python_app in change.apps:
        if conflict := name_conflict(python_app, change.functions.values()):
            problems.append(f"{conflict} Rename one of them.")
    if problems := problems or await _unknown_calls(change, built, registry):
        raise DeployError(problems)
    built.removed = [name for name in change.catalog.functions if name not in change.functions]
    built.unchanged = change.step(0) is None
    return built


async def deploy(
    path: Path,
    app: str | None,
    journal: Journal,
    registry: Registry,
    sandbox: Sandbox,
    approve: Collection[str] = (),
    *,
    allow_broken: bool = True,
) -> Build:
    """Deploys an app. Without `allow_broken`, it refuses a module that would always fail."""

    async def edit(change: CatalogChange) -> Build:
        built = await plan(change, path, app, registry, sandbox, approve)
        if not allow_broken and built.broken:
            raise DeployError(built.broken)
        await journal.read.store_code(built.stored, built.sources)
        listed = [each for each in built.deployment.functions.values() if not each.declared]
        findings = await check_loading(listed, registry, sandbox, only_warnings=allow_broken)
        if not allow_broken and findings.failures:
            raise DeployError(findings.failures)
        built.warnings += findings.warnings
        return built

    built = await change_catalog(journal, registry, edit)
    # Reading a stele.app.ts has shown that it loads, so new runs need not wait for this.
    declared = [each for each in built.deployment.functions.values() if each.declared]
    findings = await check_loading(declared, registry, sandbox, only_warnings=True)
    built.warnings += findings.warnings
    return built


async def undeploy(app: str, journal: Journal, registry: Registry) -> list[str]:
    """Removes an app, and returns the names of its functions.

    Unfinished executions carry on, since their code stays stored.
    """

    async def edit(change: CatalogChange) -> list[str]:
        if versions_served(app, await journal.read.workers()):
            raise SteleError(
                "conflict",
                f"Workers still serve the Python app {quote(app)}, and would publish it again. "
                "Stop them first.",
            )
        change.apps.pop(app, None)
        await _withdraw_realms(change, app, registry)
        _withdraw_manifest(change, app)
        bpmn.withdraw_processes(change, app)
        bpmn.withdraw_implicit_topics(change)
        await bpmn.add_implicit_topics(change, registry)
        if change.step(0) is None:
            hint = suggest(app, {function.app for function in change.functions.values()})
            raise SteleError(
                "unknown_app",
                f"No app {quote(app)} is deployed.{hint or ' `stele functions` lists the apps.'}",
            )
        return [name for name in change.catalog.functions if name not in change.functions]

    return await change_catalog(journal, registry, edit)


def locate(path: Path) -> tuple[Path | None, Path | None]:
    """Returns the paths of an app's manifest and realm.ts. Either may be None."""
    if path.name in APP_FILES and path.is_file():
        return (path.with_name(MANIFEST) if path.with_name(MANIFEST).exists() else None), None
    if path.is_dir():
        manifest, realm = (
            path / name if (path / name).exists() else None for name in (MANIFEST, REALM)
        )
        if manifest or realm or locate_module(path) or bpmn.locate_diagrams(path):
            return manifest, realm
        others = ", ".join(sorted(str(other) for other in path.glob("*.toml")))
        advice = f"Name the manifest itself: {others}." if others else "Write one."
        wanted = f"{MANIFEST}, {APP_FILES[0]}, {REALM} or .bpmn file"
        raise DeployError([f"{path} holds no {wanted}. {advice}"])
    if path.suffix.lower() == ".toml":
        return path, None
    if path.name == REALM:
        return None, path
    if bpmn.locate_diagrams(path):
        return None, None
    what = "is not a manifest" if path.exists() else "does not exist"
    raise DeployError(
        [f"{path} {what}. Give a folder, a {APP_FILES[0]}, a .toml or .bpmn file, or a {REALM}."]
    )


def locate_module(path: Path) -> Path | None:
    """Returns an app's stele.app.ts, which is deployed together with its deployment.toml."""
    if not (path.is_dir() or path.name in (MANIFEST, *APP_FILES)):
        return None
    folder = path if path.is_dir() else path.parent
    found = [folder / name for name in APP_FILES if (folder / name).is_file()]
    if len(found) > 1:
        raise DeployError([f"{folder} holds both {' and '.join(APP_FILES)}. Remove one."])
    return found[0] if found else None


def _withdraw_manifest(change: CatalogChange, app: str) -> None:
    kept = {
        name: function
        for name, function in change.functions.items()
        if function.app != app or function.realm or function.process
    }
    change.functions = kept
    change.replace_schedules(f"app {app}", [])


async def _withdraw_realms(
    change: CatalogChange, app: str, registry: Registry, except_name: str = ""
) -> None:
    for realm in list(change.realms.values()):
        if realm.app == app and realm.name != except_name:
            gone = replace(realm, offered=None, admitted=None, approved=[])
            await approvals.install(change, registry, approvals.advanced(realm, gone))


def _ownership_problems(change: CatalogChange, name: str, place: str) -> list[str]:
    if (owner := change.functions.get(name)) is None:
        return []
    return [
        f"{place}: {name} belongs to the app {quote(owner.app)}. Rename it, deploy with that "
        "app's --name, or undeploy that app."
    ]


async def _plan_manifest(
    change: CatalogChange,
    built: Build,
    path: Path | None,
    module: Path | None,
    registry: Registry,
    sandbox: Sandbox,
) -> None:
    app = built.deployment.app
    _withdraw_manifest(change, app)
    if path is None and module is None:
        return
    manifest = read_manifest(path) if path else Manifest(Path(), [], [], [], [])
    in_code = await read_app(module, app, sandbox) if module else CodeApp()
    built.sources |= in_code.sources
    others = change.functions
    components = await asyncio.to_thread(ComponentBuilder, manifest)
    entries = [*manifest.entries, *components.entries, *in_code.entries]
    functions = {entry.function.name: entry.function for entry in entries}
    problems = [
        problem
        for e in entries
        for problem in _ownership_problems(change, e.function.name, e.place)
    ]
    for entry in entries:
        multiplied = flow_control.multiplied_limits(entry.function, registry.shard_count)
        problems += [f"{entry.place}: {problem}" for problem in multiplied]
    sources, warnings = await _link(manifest, others | functions, sandbox, problems, built.broken)
    sources |= await asyncio.to_thread(components.link, others | functions, problems)
    built.sources |= sources
    built.warnings += warnings + manifest.warnings + components.warnings

    imported = {
        target
        for function in functions.values()
        for bindings in (function.code.interfaces.values() if function.code else ())
        for _, target in bindings.values()
    }
    borrowed = {name: others[name].version for name in imported & others.keys()}
    deployment = Deployment(app=app, functions=functions, borrowed=borrowed)
    built.version, built.deployment = built.add(deployment, 16, registry)
    change.functions |= built.deployment.functions

    built.schedules = [*manifest.schedules, *in_code.schedules]
    if problems:
        raise DeployError(problems)


async def _plan_processes(
    change: CatalogChange, built: Build, path: Path, registry: Registry, sandbox: Sandbox
) -> None:
    planner = bpmn.ProcessPlanner(change, built.deployment.app, sandbox)
    await planner.read(path)
    for process in planner.processes:
        built.sources |= process.sources
    built.processes = planner.apply(lambda deployment: built.add(deployment, 16, registry)[1])
    built.warnings += planner.warnings


def _plan_schedules(change: CatalogChange, built: Build) -> list[str]:
    """Adds a manifest's schedules, which may start a process. Returns their problems."""
    if built.schedules is None:
        return []
    problems = []
    schedules = []
    for schedule, place in built.schedules:
        try:
            schedules.append(check_schedule(change.outcome(), schedule))
        except Rejection as rejection:
            problems.append(f"{place}: {rejection.message}")
    change.replace_schedules(f"app {built.deployment.app}", schedules)
    return problems


async def _plan_realm(
    change: CatalogChange,
    built: Build,
    path: Path | None,
    registry: Registry,
    sandbox: Sandbox,
    approve: Collection[str],
) -> None:
    app = built.deployment.app
    if path is None:
        return await _withdraw_realms(change, app, registry)
    realm = await read_realm(path, sandbox)
    name = realm.about["name"]
    await _withdraw_realms(change, app, registry, except_name=name)
    before = change.realms.get(name) or Installation(name=name, app=app, revision=0)
    if before.offered and before.app != app:
        raise DeployError([f"{path}: The realm {name} belongs to the app {quote(before.app)}."])
    foreign = [
        n for n in realm.functions if n in change.functions and change.functions[n].realm != name
    ]
    if foreign:
        raise DeployError(
            [
                problem
                for taken in foreign
                for problem in _ownership_problems(change, taken, str(path))
            ]
        )

    built.sources |= realm.sources
    built.warnings += realm.warnings
    deployment = Deployment(
        app=app, functions=realm.functions, schedules=realm.schedules, about=realm.about
    )
    # Approvals name this digest, so it is long enough that an author cannot forge a collision.
    digest, deployment = built.add(deployment, 32, registry)
    after = replace(before, app=app, offered=digest)
    if approve:
        after = approvals.approved(approvals.upgraded(after, deployment), deployment, approve)
    built.realm = approvals.advanced(before, after)
    return await approvals.install(change, registry, built.realm)


async def _unknown_calls(change: CatalogChange, built: Build, registry: Registry) -> list[str]:
    if built.realm is None:
        return []
    handlers = (await registry.deployments.get(built.realm.offered or "")).functions.values()
    return [
        f"{REALM}: {function.name} lists {quote(name, 200)} under calls, and no function has that "
        f"full name.{suggest(name, change.functions) or ' Deploy that first.'}"
        for function in handlers
        for name in (function.handler.calls if function.handler else ())
        if name not in change.functions
    ]


async def _link(
    manifest: Manifest,
    callable_functions: dict[str, Function],
    sandbox: Sandbox,
    problems: list[str],
    broken: list[str],
) -> tuple[dict[str, bytes], list[str]]:
    """Give each function its code. Returns the sources by digest, and any warnings."""
    await sandbox.warm()
    files = Sources(manifest.folder)
    available = interfaces_of(callable_functions.values())
    sources: dict[str, bytes] = {}
    warnings: list[str] = []
    linked: dict[tuple[str, str | None], Code] = {}
    for entry in manifest.entries:
        function = entry.function
        warnings += [f"{entry.place}: {warning}" for warning in access.find_warnings(function)]
        if function.kind in ("stub", "external"):
            continue
        if entry.path and (code := linked.get((function.kind, entry.path))):
            function.code = code
            continue
        try:
            path = entry.path or files.add_inline(function.name, entry.content or "")
            linker = Linker(function.kind, path, f"{entry.place}: location", files, available)
            if not await linker.link(sandbox):
                warning = (
                    f"{manifest.folder / linker.program.entry} has no default export, so every "
                    f"call of {function.name} will fail. Add `export default function`."
                )
                warnings.append(warning)
                broken.append(warning)
        except LinkError as error:
            problems.append(str(error))
            continue
        program = linker.program
        digests = add_sources(program, sources)
        function.code = Code(
            entry=program.entry, files=digests, interfaces=dict(program.interfaces)
        )
        linked[function.kind, entry.path] = function.code
    return sources, warnings
