"""Deploys an app by storing its code and switching the catalog to it atomically, or removes one."""

from collections.abc import Collection
from pathlib import Path

from broker.apps.publishing import versions_served
from broker.catalog.changes import CatalogChange, change_catalog
from broker.catalog.registry import Registry
from broker.deploy.bpmn import planning as bpmn
from broker.deploy.javascript.load_check import check_loading
from broker.deploy.manifest.tables import DeployError
from broker.deploy.planning import Build, plan, withdraw_manifest, withdraw_realms
from journal.journal import Journal
from sandbox.loader import Sandbox
from stele_core.errors import SteleError
from stele_core.text import quote, suggest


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
        functions = built.deployment.functions.values()
        listed = [function for function in functions if not function.declared]
        findings = await check_loading(listed, registry, sandbox, only_warnings=allow_broken)
        if not allow_broken and findings.failures:
            raise DeployError(findings.failures)
        built.warnings += findings.warnings
        return built

    built = await change_catalog(journal, registry, edit)
    # Reading a stele.app.ts has shown that it loads, so new runs need not wait for this.
    declared = [function for function in built.deployment.functions.values() if function.declared]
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
        await withdraw_realms(change, app, registry)
        withdraw_manifest(change, app)
        bpmn.withdraw_processes(change, app)
        bpmn.withdraw_implicit_topics(change)
        await bpmn.add_implicit_topics(change, registry)
        if change.step(0) is None:
            hint = suggest(app, {function.app for function in change.functions.values()})
            raise SteleError(
                "unknown_app",
                f"No app {quote(app)} is deployed.{hint or ' `stele functions` lists the apps.'}",
            )
        return change.removed_functions()

    return await change_catalog(journal, registry, edit)
