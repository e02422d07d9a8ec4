"""`stele execution retry` and `cancel`, of one execution or of all that match."""

import click

from broker.executions.bulk import Action
from stele.cli.bulk import change_all, dry_run_option, yes_option
from stele.cli.common import Session, connected, json_option
from stele.cli.inspection import follow_and_print, follow_option
from stele.cli.output import print_json, print_notice, print_result
from stele.cli.selection import Selection, check_target, optional_id, selection_options


@click.command()
@optional_id
@click.option("--from-start", is_flag=True, help="Run a fresh copy, as <ID>~again.")
@follow_option
@selection_options
@connected
@dry_run_option
@yes_option
@json_option
async def retry(
    session: Session,
    id: str | None,
    selection: Selection,
    from_start: bool,
    following: bool,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> int:
    """Reopen a failed execution, or all that match.

    Finished steps are kept, and the one whose error ended it runs again. With filters, nothing
    that was cancelled runs again, unless --outcome cancelled asks for it.
    """
    check_target(id, selection)
    if following and (id is None or dry_run):
        raise click.UsageError("-f waits for one execution. Give an ID, and no --dry-run.")
    await session.registry.refresh()
    if id is None:
        action = Action("retry", from_start=from_start, dry_run=dry_run)
        return await change_all(session, action, selection, yes=yes, as_json=as_json)

    running = await session.retry_service.retry(id, from_start=from_start, dry_run=dry_run)
    report = f"{'Would retry' if dry_run else 'Retrying'} {id}"
    report += f" from the start, as {running}." if from_start else "."
    if following:
        print_notice(report)
        return await follow_and_print(session, running, as_json)
    if as_json:
        print_json({"id": running})
    else:
        print_result(report)
    return 0


@click.command()
@optional_id
@click.option("--force", is_flag=True, help="End it and all its children, whatever they are.")
@selection_options
@connected
@dry_run_option
@yes_option
@json_option
async def cancel(
    session: Session,
    id: str | None,
    selection: Selection,
    force: bool,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> int:
    """Cancel an activity, a stub, a delay or a workflow that allows it, or all that match."""
    check_target(id, selection)
    if id is None:
        action = Action("cancel", force=force, dry_run=dry_run)
        return await change_all(session, action, selection, yes=yes, as_json=as_json)

    is_new = await session.cancellation_service.cancel(id, force=force, dry_run=dry_run)
    if as_json:
        print_json({"id": id})
    elif is_new:
        print_result(f"{'Would cancel' if dry_run else 'Cancelling'} {id}.")
    else:
        print_result(f"{id} was already cancelled.")
    return 0


COMMANDS = [retry, cancel]
