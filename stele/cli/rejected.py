"""`stele rejected`."""

import click

from broker.executions.rejected_entries import drop_all_rejected, drop_rejected
from stele.cli.common import TEXT, Session, connected, json_option
from stele.cli.output import print_json, print_notice, print_result, print_table
from stele.views import rejected_entries as entries
from stele.views.records import View
from stele_core.text import quote

SHOWN_FIELDS = 8


@click.group()
def rejected() -> None:
    pass


@rejected.command("list")
@click.option("--limit", type=click.IntRange(1), default=50, show_default=True, metavar="N")
@json_option
@connected
async def list_rejected(session: Session, limit: int, as_json: bool) -> None:
    """List the entries that were turned away, newest first. --json has their whole fields."""
    found = await session.journal.rejections(limit)
    # A page of large entries is short.
    while found and len(found) < limit:
        older = await session.journal.rejections(limit - len(found), found[-1].entry)
        if not older:
            break
        found += older
    views = [entries.view(entry) for entry in found]
    if as_json:
        print_json(views)
    elif views:
        rows = [(view["id"], view["at"], _fields(view), view["message"]) for view in views]
        print_table(rows, ("ID", "REJECTED", "FIELDS", "WHY"))
    else:
        print_notice("There are none.")
    total = (await session.read.counts())["rejected"]
    if len(views) == limit < total:
        print_notice(f"These are the newest {limit:,} of {total:,}. --limit shows more.")


@rejected.command()
@click.argument("id", type=TEXT, required=False)
@click.option("--all", "everything", is_flag=True, help="Drop every one.")
@connected
async def drop(session: Session, id: str | None, everything: bool) -> None:
    """Delete a rejected entry, or all of them, to free their memory."""
    if everything == (id is not None):
        raise click.UsageError("Give either an ID or --all.")
    if id is None:
        count = await drop_all_rejected(session.journal)
    else:
        await drop_rejected(session.journal, *entries.locate(session.journal, id))
        count = 1
    print_result(f"Dropped {count:,} rejected {'entry' if count == 1 else 'entries'}.")


def _fields(view: View) -> str:
    shown = [f"{name:.20}={quote(value, 40)}" for name, value in view["fields"][:SHOWN_FIELDS]]
    return " ".join(shown) + (" …" if view["fields"][SHOWN_FIELDS:] else "")
