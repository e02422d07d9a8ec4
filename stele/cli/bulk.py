"""Changing many executions: count them, ask, show progress, and sum up."""

import asyncio
import re
import sys
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

import click

from broker.executions.rejection import Rejection
from broker.executions.retry import asks_for_cancelled, counted
from journal.read.queries import Execution
from stele.cli.common import Session, say, say_json, say_table, tell
from stele.cli.selection import Selection
from stele_core.errors import SteleError
from stele_core.text import plural

_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*"')


class Bulk(NamedTuple):
    verb: str
    done: str  # its past tense
    change: Callable[..., Awaitable[object]]  # takes an id, and in a dry run only checks
    dry_run: bool
    yes: bool
    as_json: bool


class _Summary:
    def __init__(self) -> None:
        self.changed = Counter[str]()  # by function
        self.refused = Counter[str]()  # by the first message that gave each reason
        self._examples: dict[str, str] = {}

    def add(self, x: Execution, rejection: Rejection | None) -> None:
        if rejection is None:
            self.changed[x.name] += 1
        else:
            reason = _QUOTED.sub("", rejection.message)  # less its ids
            self.refused[self._examples.setdefault(reason, rejection.message)] += 1

    def show(self, bulk: Bulk) -> None:
        if bulk.as_json:
            refused = [{"count": n, "example": text} for text, n in self.refused.most_common()]
            return say_json({"dry_run": bulk.dry_run, "changed": self.changed, "refused": refused})
        did = f"Would {bulk.verb}" if bulk.dry_run else bulk.done.capitalize()
        say(f"{did} {plural(self.changed.total(), 'execution')}{':' if self.changed else '.'}")
        say_table([(f"  {n:,}", name) for name, n in self.changed.most_common()])
        if self.refused:
            say(f"{'Would refuse' if bulk.dry_run else 'Refused'} {self.refused.total():,}:")
            say_table([(f"  {n:,} such as", text) for text, n in self.refused.most_common()])
        return None


async def change_all(session: Session, bulk: Bulk, selection: Selection) -> int:
    """Returns the exit status. What starts or ends after the count is left."""
    now = await session.read.time()
    wanted = counted(selection.filter(now), bulk.verb, now)
    change = bulk.change
    if bulk.verb == "retry":
        change = partial(change, ended_by=now, revive_cancelled=asks_for_cancelled(wanted))
    total = await session.journal.listing.count(wanted)
    tell(f"Found {plural(total, 'execution')}.")
    if total and not (bulk.yes or bulk.dry_run):
        await _confirm(bulk.verb, total)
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
            async for x, rejection in session.retry_service.each(wanted, change, now):
                summary.add(x, rejection)
                bar.update(1)
    finally:  # whoever interrupts it, or loses Redis, must learn how far it got
        summary.show(bulk)
    return 1 if summary.refused else 0


async def _confirm(verb: str, total: int) -> None:
    if not (sys.stdin and sys.stdin.isatty()):
        message = f"Nothing was changed, as there is no terminal to ask at. Add --yes to {verb}."
        raise SteleError("unconfirmed", message)
    click.echo(f"{verb.capitalize()} {plural(total, 'execution')}? [y/N] ", nl=False, err=True)
    # Not click.confirm, which would block the loop that hears Ctrl-C and keeps Redis's sockets.
    loop, typed = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sys.stdin, typed.set)
    try:
        await typed.wait()
    finally:
        loop.remove_reader(sys.stdin)
    if sys.stdin.buffer.readline().strip().lower() not in (b"y", b"yes"):
        raise SteleError("unconfirmed", "Nothing was changed.")
