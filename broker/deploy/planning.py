"""Checks an app's files, and applies them to a change of the catalog. It stores nothing."""

import asyncio
import contextlib
import hashlib
from collections.abc import Collection, Iterator
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from broker.apps.publishing import name_conflict
from broker.catalog.changes import CatalogChange
from broker.catalog.definitions import CronSchedule, Deployment, Function, Installation
from broker.catalog.deployments import load_deployment
from broker.catalog.registry import Registry
from broker.deploy.app.reader import CodeApp, default_name, read_app
from broker.deploy.bpmn import planning as bpmn
from broker.deploy.component.builder import ComponentBuilder
from broker.deploy.locating import locate, locate_module
from broker.deploy.manifest import flow_control
from broker.deploy.manifest.linking import link_entries
from broker.deploy.manifest.reader import Manifest, read_manifest
from broker.deploy.manifest.tables import DeployError
from broker.deploy.realm.evaluation import REALM, read_realm
from broker.executions.rejection import Rejection
from broker.realms import approvals
from broker.schedules.service import check_schedule
from sandbox.loader import Sandbox
from stele_core.text import cannot_use, quote, suggest

VERSION_DIGITS = 16
# Approvals name a realm's digest, so it is long enough that an author cannot forge a collision.
REALM_VERSION_DIGITS = 32


class Build(Struct):
    """An app that is ready to store. `deployment` and `version` are those of its manifest."""

    deployment: Deployment
    version: str = ""
    realm: Installation | None = None
    processes: dict[str, Function] = {}  # those of its diagrams, with their topics
    stored: dict[str, bytes] = {}  # by version
    sources: dict[str, bytes] = {}  # by digest
    warnings: list[str] = []
    broken: list[str] = []  # those warnings that say that every call of a function will fail
    removed: list[str] = []
    unchanged: bool = False


async def plan(
    change: CatalogChange,
    path: Path,
    app: str | None,
    registry: Registry,
    sandbox: Sandbox,
    approve: Collection[str] = (),
) -> Build:
    """Applies a deploy to `change`, or raises `DeployError` with every problem in the app.

    A folder replaces the whole app. A file replaces only its own processes, its realm, or the rest.
    """
    try:
        planner = _Planner(change, _app_name(path) if app is None else app, registry, sandbox)
        return await planner.plan(path, approve)
    except OSError as error:  # even asking whether a file exists can fail
        raise DeployError([cannot_use(error)]) from None


def withdraw_manifest(change: CatalogChange, app: str) -> None:
    """Removes an app's schedules, and its functions other than handlers and processes."""
    change.functions = {
        name: function
        for name, function in change.functions.items()
        if function.app != app or function.realm or function.process
    }
    change.replace_schedules(f"app {app}", [])


async def withdraw_realms(
    change: CatalogChange, app: str, registry: Registry, except_name: str = ""
) -> None:
    """Removes the handlers and the approvals of an app's realms."""
    for realm in list(change.realms.values()):
        if realm.app == app and realm.name != except_name:
            withdrawn = replace(realm, offered=None, admitted=None, approved=[])
            await approvals.install(change, registry, approvals.with_revision(realm, withdrawn))


def _app_name(path: Path) -> str:
    folder = path if path.is_dir() else path.parent
    return default_name(folder) if locate_module(path) else folder.resolve().name


class _Planner:
    """Plans one deploy. A problem in one part of the app does not hide those in the others."""

    def __init__(
        self, change: CatalogChange, app: str, registry: Registry, sandbox: Sandbox
    ) -> None:
        self._change = change
        self._app = app
        self._registry = registry
        self._sandbox = sandbox
        self._built = Build(Deployment(app=app, functions={}))
        self._problems: list[str] = []
        self._handlers: list[Function] = []
        # Those of the manifest, with their places, once that has been read.
        self._schedules: list[tuple[CronSchedule, str]] | None = None

    async def plan(self, path: Path, approve: Collection[str]) -> Build:
        change = self._change
        manifest, realm = locate(path)
        module = locate_module(path)
        self._check_name()
        if approve and not realm:
            raise DeployError([f"{path} has no {REALM}, so there is nothing to approve."])
        bpmn.withdraw_implicit_topics(change)
        if realm:
            with self._collecting_problems():
                await self._add_realm(realm, approve)
        elif path.is_dir():
            await withdraw_realms(change, self._app, self._registry)
        if manifest or module or path.is_dir():
            withdraw_manifest(change, self._app)
        if manifest or module:
            with self._collecting_problems():
                await self._add_manifest(manifest, module)
        if path.is_dir() or bpmn.locate_diagrams(path):
            with self._collecting_problems():
                await self._add_processes(path)
        await bpmn.add_implicit_topics(change, self._registry)
        self._add_schedules()
        for python_app in change.apps:
            if conflict := name_conflict(python_app, change.functions.values()):
                self._problems.append(f"{conflict} Rename one of them.")
        if problems := self._problems or self._unknown_calls():
            raise DeployError(problems)
        self._built.removed = change.removed_functions()
        self._built.unchanged = change.step(0) is None
        return self._built

    @contextlib.contextmanager
    def _collecting_problems(self) -> Iterator[None]:
        try:
            yield
        except DeployError as error:
            self._problems += error.problems

    def _check_name(self) -> None:
        name = quote(self._app)
        if not self._app or not self._app.isprintable():
            raise DeployError([f"{name} cannot name an app. Give a name with --name."])
        if self._app in self._change.apps:
            raise DeployError([f"{name} is the name of a Python app. Give another with --name."])

    def _add_deployment(
        self, deployment: Deployment, digits: int = VERSION_DIGITS
    ) -> tuple[str, Deployment]:
        """Adds a deployment to the build. Returns its version, and a copy that has that version."""
        stored = msgspec.json.encode(deployment, order="deterministic")
        version = hashlib.sha256(stored).hexdigest()[:digits]
        loaded = load_deployment(stored, version)
        self._built.stored[version] = stored
        self._registry.deployments.preview(version, loaded, self._built.sources)
        return version, loaded

    async def _add_realm(self, path: Path, approve: Collection[str]) -> None:
        change = self._change
        app = self._app
        realm = await read_realm(path, self._sandbox)
        name = realm.about["name"]
        await withdraw_realms(change, app, self._registry, except_name=name)
        before = change.realms.get(name) or Installation(name=name, app=app, revision=0)
        if before.offered and before.app != app:
            raise DeployError([f"{path}: The realm {name} belongs to the app {quote(before.app)}."])
        owners = [change.functions[taken] for taken in realm.functions if taken in change.functions]
        if problems := [_name_taken(owner, str(path)) for owner in owners if owner.realm != name]:
            raise DeployError(problems)

        self._built.sources |= realm.sources
        self._built.warnings += realm.warnings
        deployment = Deployment(
            app=app, functions=realm.functions, schedules=realm.schedules, about=realm.about
        )
        digest, deployment = self._add_deployment(deployment, REALM_VERSION_DIGITS)
        self._handlers = list(deployment.functions.values())
        after = replace(before, app=app, offered=digest)
        if approve:
            after = approvals.approved(approvals.upgraded(after, deployment), deployment, approve)
        self._built.realm = approvals.with_revision(before, after)
        await approvals.install(change, self._registry, self._built.realm)

    async def _add_manifest(self, path: Path | None, module: Path | None) -> None:
        """Adds the functions of a deployment.toml and a stele.app.ts, as one deployment."""
        built = self._built
        problems = self._problems
        manifest = read_manifest(path) if path else Manifest(Path(), [], [], [], [])
        in_code = await read_app(module, self._app, self._sandbox) if module else CodeApp()
        components = await asyncio.to_thread(ComponentBuilder, manifest)
        entries = [*manifest.entries, *components.entries, *in_code.entries]
        functions = {entry.function.name: entry.function for entry in entries}
        others = self._change.functions
        for entry in entries:
            if owner := others.get(entry.function.name):
                problems.append(_name_taken(owner, entry.place))
            multiplied = flow_control.multiplied_limits(entry.function, self._registry.shard_count)
            problems += [f"{entry.place}: {problem}" for problem in multiplied]

        linked = await link_entries(manifest, others | functions, self._sandbox, problems)
        chunks = await asyncio.to_thread(components.link, others | functions, problems)
        built.sources |= in_code.sources | linked.sources | chunks
        built.warnings += linked.warnings + manifest.warnings + components.warnings
        built.broken += linked.broken

        imported = {
            target
            for function in functions.values()
            for bindings in (function.code.interfaces.values() if function.code else ())
            for _, target in bindings.values()
        }
        borrowed = {name: others[name].version for name in imported & others.keys()}
        deployment = Deployment(app=self._app, functions=functions, borrowed=borrowed)
        built.version, built.deployment = self._add_deployment(deployment)
        self._change.functions |= built.deployment.functions
        self._schedules = [*manifest.schedules, *in_code.schedules]

    async def _add_processes(self, path: Path) -> None:
        built = self._built
        planner = bpmn.ProcessPlanner(self._change, self._app, self._sandbox)
        await planner.read(path)
        for process in planner.processes:
            built.sources |= process.sources
        built.processes = planner.apply(lambda deployment: self._add_deployment(deployment)[1])
        built.warnings += planner.warnings

    def _add_schedules(self) -> None:
        """Adds the manifest's schedules. They come last, as one may start a process."""
        if self._schedules is None:
            return
        checked = []
        places: dict[str, str] = {}
        for schedule, place in self._schedules:
            if (first := places.setdefault(schedule.name, place)) != place:
                self._problems.append(
                    f"{place}: Its schedule is named {schedule.name}, as is {first}. Rename one."
                )
            try:
                checked.append(check_schedule(self._change.result(), schedule))
            except Rejection as rejection:
                self._problems.append(f"{place}: {rejection.message}")
        self._change.replace_schedules(f"app {self._app}", checked)

    def _unknown_calls(self) -> list[str]:
        deployed = self._change.functions
        return [
            f"{REALM}: {function.name} lists {quote(name, 200)} under calls, and no function has "
            f"that full name.{suggest(name, deployed) or ' Deploy that first.'}"
            for function in self._handlers
            for name in (function.handler.calls if function.handler else ())
            if name not in deployed
        ]


def _name_taken(owner: Function, place: str) -> str:
    return (
        f"{place}: {owner.name} belongs to the app {quote(owner.app)}. Rename it, deploy with that "
        "app's --name, or undeploy that app."
    )
