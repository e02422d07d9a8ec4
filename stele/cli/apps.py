"""`stele deploy`, `undeploy` and `functions`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from broker.catalog.changes import CatalogChange
from broker.catalog.definitions import Function, Installation
from broker.catalog.pausing import pause_functions
from broker.executions import filters
from stele.cli.common import TEXT, Session, connected, json_option, redis_option
from stele.cli.output import print_json, print_notice, print_result, print_table
from stele.cli.schedules import print_next_ticks
from stele.views import blocked_reasons, records
from stele_core.text import plural

if TYPE_CHECKING:
    from broker.deploy.planning import Build


class _Deploy(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Let one --approve take several names, once PATH has been given."""
        spread: list[str] = []
        for word in args:
            follows = spread[-2:-1] == ["--approve"] and not spread[0].startswith("-")
            spread += ["--approve", word] if follows and not word.startswith("-") else [word]
        return super().parse_args(ctx, spread)


@click.command(cls=_Deploy)
@click.argument("path", type=Path, required=False)
@click.option("--name", type=TEXT, metavar="APP", help="The app's name. Default: its folder's.")
@click.option(
    "--approve",
    type=TEXT,
    multiple=True,
    metavar="all|HANDLER...",
    help="Admit the realm's new code, and approve these handlers.",
)
@click.option(
    "--check",
    is_flag=True,
    help="Change nothing. Say which unfinished runs would stay on their old code.",
)
@click.option(
    "--app",
    "python_app",
    metavar="MODULE:NAME",
    help="With --check and no PATH: say which runs of this Python app would move, stay or be held.",
)
@json_option
@connected
async def deploy(
    session: Session,
    path: Path | None,
    name: str | None,
    approve: tuple[str, ...],
    check: bool,
    python_app: str | None,
    as_json: bool,
) -> None:
    """PATH is a stele.app.ts, deployment.toml, realm.ts or .bpmn file, or a folder of those."""
    from broker.deploy import planning, publish
    from broker.deploy.bpmn.planning import schedule_origin
    from broker.deploy.readiness import missing_variables

    if python_app is not None:
        from stele.cli.app_check import check_python_app

        if not check or path or name or approve:
            raise click.UsageError(
                "--app goes only with --check. To deploy a Python app, start a worker with --app."
            )
        url = click.get_current_context().params["redis"]
        return await check_python_app(session, python_app, url, as_json)
    if path is None:
        raise click.UsageError("Missing argument 'PATH'.")
    journal = session.journal
    registry = session.registry
    sandbox = session.context.sandbox
    if check:
        change = CatalogChange(await registry.refresh())
        built = await planning.plan(change, path, name, registry, sandbox, approve)
        staying = await _runs_staying_on_old_code(session, built)
    else:
        built = await publish.deploy(path, name, journal, registry, sandbox, approve)
        built.warnings += await missing_variables(built.deployment, registry.catalog, journal.read)
    for warning in built.warnings:
        print_notice(f"Warning: {warning}")

    app = built.deployment.app
    functions = built.processes | built.deployment.functions
    realm = built.realm
    if realm:
        functions |= (await registry.deployments.get(realm.offered or "")).functions
    version = built.version or (realm.offered if realm else "")
    version = version or next((process.version for process in built.processes.values()), "")
    if as_json:
        summary = {"app": app, "version": version, "functions": list(functions), "realm": realm}
        return print_json(
            summary | {"removed": built.removed} | ({"staying": staying} if check else {})
        )
    verb = "Checked" if check else "Already deployed" if built.unchanged else "Deployed"
    print_result(f"{verb} {app}, version {version}, with {plural(len(functions), 'function')}:")
    rows = [
        (f"  {function.kind}", function.name, _admission_note(function, realm))
        for function in functions.values()
    ]
    print_table(rows + [("  removed", removed, "") for removed in built.removed])
    if realm and any(row[2] for row in rows):
        print_result(f"Next, look at the realm with `stele realm preview {realm.name}`.")
    if not check:
        origins = [f"app {app}", f"realm {realm.name if realm else ''}"]
        origins += map(schedule_origin, built.processes.values())
        return await print_next_ticks(session, origins)
    print_result(
        f"Nothing was changed. {plural(len(staying), 'unfinished run')} would stay on old code."
    )
    return print_table([(f"  {run['id']}", run["reason"]) for run in staying])


def _admission_note(function: Function, realm: Installation | None) -> str:
    """Return the note that says why a handler's new code does not run yet, or ""."""
    if realm is None or function.kind != "handler":
        return ""
    if function.name not in realm.approved:
        return "not approved"
    return (
        "" if realm.admitted == realm.offered else "its old code runs until `stele realm upgrade`"
    )


async def _runs_staying_on_old_code(session: Session, built: "Build") -> list[dict[str, str]]:
    """Return the unfinished executions that would stay on their old code, each with the reason."""
    staying = []
    async for run in session.read.unfinished():
        old = await session.registry.deployments.function(run.name, run.version)
        new = built.deployment.functions.get(run.name) or built.processes.get(run.name)
        if new is None:
            reason = "Its function is not in the new code." if run.name in built.removed else None
        elif new.version == old.version or run.kind == "stub":
            reason = None
        elif old.process:
            reason = "A run keeps the diagram that it started with."
        elif old.pinned or (new.pinned and run.kind == "workflow"):
            reason = "Its locking_strategy is by_component_digest."
        elif run.kind == "workflow":
            history = await session.read.history(run.id)  # empty if it has just been deleted
            reason = (
                await session.context.find_mismatch(run.id, history, old, new)
                if history.events
                else None
            )
        else:
            reason = None if old.signature == new.signature else f"Its signature is now {new}."
        if reason:
            staying.append({"id": run.id, "function": run.name, "reason": reason})
    return staying


@click.command()
@click.argument("app", type=TEXT)
@connected
async def undeploy(session: Session, app: str) -> None:
    from broker.deploy import publish

    removed = await publish.undeploy(app, session.journal, session.registry)
    print_result(f"Removed {app} and its {plural(len(removed), 'function')}.")


@click.group(invoke_without_command=True)
@json_option
@redis_option
def functions(as_json: bool, redis: str | None) -> None:
    if click.get_current_context().invoked_subcommand is None:
        _list_functions(redis=redis, as_json=as_json)
    elif as_json:
        raise click.UsageError("--json is only for the list of functions. Leave it out.")
    elif redis:
        os.environ["STELE_REDIS_URL"] = redis


@connected
async def _list_functions(session: Session, as_json: bool) -> None:
    catalog = await session.registry.refresh()
    deployed = sorted(catalog.functions.values(), key=lambda function: function.name)
    if as_json:
        return print_json(
            [records.function(function, function.name in catalog.paused) for function in deployed]
        )
    rows: list[tuple[str, str, object]] = []
    for function in deployed:
        notes = "; ".join(
            filter(
                None,
                [
                    "paused" * (function.name in catalog.paused),
                    "called, and not published yet" * (not function.is_published),
                    blocked_reasons.limits_in_words(function),
                ],
            )
        )
        rows.append((function.app, function.kind, f"{function}  [{notes}]" if notes else function))
    rows += [
        ("", "", f"{name}  [paused; not deployed]")
        for name in sorted(catalog.paused - catalog.functions.keys())
    ]
    if not rows:
        return print_notice(
            "Nothing is deployed. Run `stele deploy PATH`, or start a worker with --app."
        )
    return print_table(rows, ("APP", "KIND", "FUNCTION"))


@functions.command()
@click.argument("glob", type=TEXT)
@connected
async def pause(session: Session, glob: str) -> None:
    """Hold back the starts and new attempts of the functions that match."""
    await _set_paused(session, glob, True)


@functions.command()
@click.argument("glob", type=TEXT)
@connected
async def resume(session: Session, glob: str) -> None:
    """Let the functions that match start again."""
    await _set_paused(session, glob, False)


async def _set_paused(session: Session, glob: str, paused: bool) -> None:
    names = await pause_functions(session.journal, session.registry, filters.glob(glob), paused)
    print_result(f"{'Paused' if paused else 'Resumed'} {plural(len(names), 'function')}:")
    print_table([(f"  {name}",) for name in names])
