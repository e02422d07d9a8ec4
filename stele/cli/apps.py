"""`stele deploy`, `undeploy` and `functions`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from stele import views
from stele.cli.common import (
    TEXT,
    Session,
    connected,
    count,
    json_option,
    say,
    say_json,
    say_table,
    tell,
)

if TYPE_CHECKING:
    from broker.deploy.publish import Build


@click.command()
@click.argument("path", type=Path)
@click.option("--name", type=TEXT, metavar="APP", help="The app's name. Default: its folder's.")
@click.option(
    "--check",
    is_flag=True,
    help="Change nothing. Say which unfinished workflows would stay on their old code.",
)
@json_option
@connected
async def deploy(
    session: Session, path: Path, name: str | None, check: bool, as_json: bool
) -> None:
    """PATH is a folder that holds deployment.toml, or a manifest whose name ends in .toml."""
    from broker.deploy import publish

    sandbox, staying = session.shop.sandbox, None
    if check:
        built = await publish.build(path, name, await session.registry.refresh(), sandbox)
        staying = await _staying(session, built)
    else:
        built = await publish.deploy(path, name, session.journal, session.registry, sandbox)
    for warning in built.warnings:
        tell(f"Warning: {warning}")

    app, functions = built.deployment.app, built.deployment.functions
    if as_json:
        summary = {"app": app, "version": built.version, "functions": list(functions)}
        return say_json(
            summary | {"removed": built.removed} | ({"staying": staying} if check else {})
        )
    verb = "Checked" if check else "Already deployed" if built.unchanged else "Deployed"
    say(f"{verb} {app}, version {built.version}, with {count(len(functions), 'function')}:")
    rows = [(f"  {function.kind}", function.name) for function in functions.values()]
    say_table(rows + [("  removed", removed) for removed in built.removed])
    if staying is not None:
        runs = count(len(staying), "unfinished workflow")
        say(f"Nothing was changed. {runs} would stay on old code.")
        say_table([(f"  {run['id']}", run["reason"]) for run in staying])
    return None


async def _staying(session: Session, built: "Build") -> list[dict[str, str]]:
    session.registry.preview(built.version, built.deployment, built.sources)
    staying = []
    async for run in session.read.unfinished_workflows():
        old = await session.registry.function(run.name, run.version)
        new = built.deployment.functions.get(run.name)
        if new is None:
            reason = (
                "Its function is not in the new code." if old.app == built.deployment.app else None
            )
        elif new.version == old.version:
            reason = None
        elif old.pinned or new.pinned:
            reason = "Its locking_strategy is by_component_digest."
        else:
            reason = await session.shop.misfit(run.id, await session.read.history(run.id), old, new)
        if reason:
            staying.append({"id": run.id, "function": run.name, "reason": reason})
    return staying


@click.command()
@click.argument("app", type=TEXT)
@connected
async def undeploy(session: Session, app: str) -> None:
    from broker.deploy import publish

    removed = await publish.undeploy(app, session.journal, session.registry)
    say(f"Removed {app} and its {count(len(removed), 'function')}.")


@click.command()
@json_option
@connected
async def functions(session: Session, as_json: bool) -> None:
    deployed = sorted((await session.registry.refresh()).functions.values(), key=lambda f: f.name)
    if as_json:
        say_json([views.function(function) for function in deployed])
    elif deployed:
        say_table([(f.app, f.kind, f) for f in deployed], ("APP", "KIND", "FUNCTION"))
    else:
        tell("Nothing is deployed. Run `stele deploy PATH`.")
