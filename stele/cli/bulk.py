"""Bulk retry, cancel and delete: counts the executions, asks to confirm, and prints a summary."""

import asyncio
import re
import sys
from collections import Counter

import click

from broker.executions.bulk import Action, BulkChange
from broker.executions.rejection import Rejection
from journal.model.execution import ExecutionState
from stele.cli.common import Session
from stele.cli.output import print_json, print_notice, print_result, print_table
from stele.cli.selection import Selection
from stele_core.errors import SteleError
from stele_core.text import plural

_DONE = {"retry": "Retried", "cancel": "Cancelled", "delete": "Deleted"}
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*"')

dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Change nothing. Say what would be changed, and what refused."
)
yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask before changing many.")


class _Summary:
    """Counts what a bulk change did and what it refused."""

    def __init__(self) -> None:
        self.changed = Counter[str]()  # by function
        self.refused = Counter[str]()  # by the first message that gave each reason
        self._examples: dict[str, str] = {}

    def add(self, execution: ExecutionState, rejection: Rejection | None) -> None:
        if rejection is None:
            self.changed[execution.name] += 1
        else:
            reason = _QUOTED.sub("", rejection.message)  # without ids, so that alike reasons group
            self.refused[self._examples.setdefault(reason, rejection.message)] += 1

    def show(self, action: Action, as_json: bool) -> None:
        if as_json:
            refused = [{"count": n, "example": text} for text, n in self.refused.most_common()]
            return print_json(
                {"dry_run": action.dry_run, "changed": self.changed, "refused": refused}
            )
        did = f"Would {action.verb}" if action.dry_run else _DONE[action.verb]
        print_result(
            f"{did} {plural(self.changed.total(), 'execution')}{':' if self.changed else '.'}"
        )
        print_table([(f"  {n:,}", name) for name, n in self.changed.most_common()])
        if self.refused:
            print_result(
                f"{'Would refuse' if action.dry_run else 'Refused'} {self.refused.total():,}:"
            )
            print_table([(f"  {n:,} such as", text) for text, n in self.refused.most_common()])
        return None


async def change_all(
    session: Session, action: Action, selection: Selection, *, yes: bool, as_json: bool
) -> int:
    """Change the executions that matched when they were counted. Return the exit status."""
    now = await session.read.time()
    change = BulkChange(session.journal, session.registry, action, selection.filter(now), now)
    total = await session.journal.listing.count(change.wanted)
    print_notice(f"Found {plural(total, 'execution')}.")
    if total and not (yes or action.dry_run):
        await _confirm(action.verb, total)
    summary = _Summary()
    bar = click.progressbar(
        range(total),
        show_pos=True,
        file=sys.stderr,
        hidden=not (total and sys.stderr.isatty()),
        update_min_steps=max(1, total // 200),
    )
    try:
        with bar:
            async for execution, rejection in change.results():
                summary.add(execution, rejection)
                bar.update(1)
    finally:  # whoever interrupts it, or loses Redis, must learn how far it got
        summary.show(action, as_json)
    return 1 if summary.refused else 0


async def _confirm(verb: str, total: int) -> None:
    if not (sys.stdin and sys.stdin.isatty()):
        message = f"Nothing was changed, as there is no terminal to ask at. Add --yes to {verb}."
        raise SteleError("unconfirmed", message)
    click.echo(f"{verb.capitalize()} {plural(total, 'execution')}? [y/N] ", nl=False, err=True)
    # Not click.confirm, which would block the loop that hears Ctrl-C and keeps Redis's sockets.
    loop = asyncio.get_running_loop()
    typed = asyncio.Event()
    loop.add_reader(sys.stdin, typed.set)
    try:
        await typed.wait()
    finally:
        loop.remove_reader(sys.stdin)
    if sys.stdin.buffer.readline().strip().lower() not in (b"y", b"yes"):
        raise SteleError("unconfirmed", "Nothing was changed.")
