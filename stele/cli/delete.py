"""`stele execution delete`, of one tree or of all that match."""

import click

from broker.executions.bulk import Action
from broker.executions.deletion import DeletionService
from stele.cli.bulk import change_all, dry_run_option, yes_option
from stele.cli.common import Session, connected, json_option
from stele.cli.output import print_json, print_result
from stele.cli.selection import Selection, check_target, optional_id, selection_options


@click.command()
@optional_id
@selection_options
@connected
@dry_run_option
@yes_option
@json_option
async def delete(
    session: Session, id: str | None, selection: Selection, dry_run: bool, yes: bool, as_json: bool
) -> int:
    """Delete a finished execution for good, or all that match.

    Its steps, earlier runs, logs, state, stream, messages and tags go with it, and so do its
    results, rejected entries and unread replies. One that has not finished is refused.
    """
    check_target(id, selection)
    if id is None:
        action = Action("delete", dry_run=dry_run)
        return await change_all(session, action, selection, yes=yes, as_json=as_json)

    service = DeletionService(session.journal)
    await service.begin(id, dry_run=dry_run)
    if not dry_run:
        await service.finish()
    if as_json:
        print_json({"id": id})
    else:
        print_result(f"{'Would delete' if dry_run else 'Deleted'} {id}.")
    return 0
