"""The `stele execution` commands that only read."""

import secrets
import textwrap
from collections.abc import AsyncIterator
from typing import Any

import click
import msgspec

from broker.executions import filters
from broker.executions.service import find
from broker.executions.status import describe_execution
from journal.model.events import Finished
from journal.model.execution import ExecutionState
from journal.model.transitions import Requester
from stele.cli.common import TEXT, Session, connected, json_option
from stele.cli.output import print_json, print_notice, print_result, print_table, to_json
from stele.cli.selection import Selection, selection_options
from stele.views import blocked_reasons, records, stacks, steps
from stele.views.causes import Cause, Causes
from stele.views.history_index import HistoryIndexes
from stele.views.runs import describe_run, runs_of
from stele_core import ids
from stele_core.errors import SteleError
from stele_core.text import moment

id_argument = click.argument("id", type=TEXT)
follow_option = click.option(
    "-f", "--follow", "following", is_flag=True, help="Wait for the outcome."
)


async def follow(session: Session, id: str, requester: Requester | None = None) -> bytes:
    """Wait for an execution's outcome. Pass `requester` if it is already registered as a waiter."""
    if requester is None:
        requester = Requester(reply_to=secrets.token_hex(12))
        await session.execution_service.watch(id, requester)
    shard = session.journal.of(id)
    with shard.server.retrying(forever=True):
        if await session.read.outcome(id) is None and not await session.read.workers():
            print_notice("Waiting for a worker. Start one with `python -m workers`.")
        while True:
            await shard.read.next_reply(requester.reply_to or "")  # a hint, as replies can be lost
            if outcome := await session.read.outcome(id):
                break
            await find(session.read, id)
    return outcome


def print_outcome(json: bytes, as_json: bool) -> int:
    """Print an outcome, and return the exit status for it."""
    outcome = msgspec.json.decode(json)
    print_json(msgspec.Raw(json))
    if not as_json and (failure := outcome.get("execution_failed")):
        print_notice(failure["reason"])
    return 0 if "ok" in outcome else 1


async def follow_and_print(
    session: Session, id: str, as_json: bool, requester: Requester | None = None
) -> int:
    """Wait for an outcome and print it, with the stacks of a failure. Return the exit status."""
    exit_status = print_outcome(await follow(session, id, requester), as_json)
    if exit_status and not as_json and (execution := await session.read.execution(id)):
        for cause in await _causes(session, execution):
            print_notice(_cause_text(cause))
    return exit_status


async def _causes(session: Session, execution: ExecutionState) -> list[Cause]:
    causes = Causes(session.read, session.registry, HistoryIndexes(session.read))
    return await causes.of(execution)


def _cause_text(cause: Cause) -> str:
    details = f"{stacks.as_text(cause.frames)}\n{cause.note}".strip()
    head = (
        f"{cause.execution.name} failed in {cause.execution.id}: {_cell_text(cause.headline, 300)}"
    )
    preface = "Before that, " if cause.is_earlier else ""
    return f"\n{preface}{head}\n{textwrap.indent(details, '    ')}".rstrip()


def _describe_cause(cause: Cause) -> records.View:
    view: records.View = {"id": cause.execution.id, "function": cause.execution.name}
    view["message"] = cause.message
    view["stack"] = stacks.as_text(cause.frames)
    view |= {"earlier": True} if cause.is_earlier else {}
    return view | ({"note": cause.note} if cause.note else {})


@click.command("list")
@click.option("--limit", type=click.IntRange(1), default=50, show_default=True, metavar="N")
@click.option("--unfinished", is_flag=True, help="Leave out those that have finished.")
@selection_options
@connected
@json_option
async def list_executions(
    session: Session, selection: Selection, limit: int, unfinished: bool, as_json: bool
) -> None:
    """List top-level executions, newest first."""
    if unfinished:
        if selection.outcome not in (None, filters.UNFINISHED):
            raise click.UsageError("What is unfinished has no outcome. Leave out one option.")
        selection = selection._replace(outcome=filters.UNFINISHED)
    listing = session.journal.listing
    wanted = selection.filter(await session.read.time())
    page = await listing.page(wanted, limit + 1)
    found = [describe_execution(root) for root in page[:limit]]
    if as_json:
        print_json(found)
    elif found:
        rows: list[tuple[str, ...]] = [
            (view["id"], view["function"], view["created"], _describe_state(view)) for view in found
        ]
        head = ["ID", "FUNCTION", "CREATED", "STATE"]
        optional_columns = {
            "ENDED": [view.get("ended", "") for view in found] if wanted.is_by_end else [],
            "TAGS": [_cell_text(_describe_tags(view), 200) for view in found],
            "ERROR": [_cell_text(root.error or "", 80) for root in page[:limit]],
            "NOTE": [_cell_text(view.get("note", ""), 200) for view in found],
        }
        for title, cells in optional_columns.items():
            if any(cells):
                head.append(title)
                rows = [(*row, cell) for row, cell in zip(rows, cells, strict=True)]
        print_table(rows, head)
    else:
        print_notice(
            "None match."
            if any(selection)
            else "There are none. `stele execution submit` starts one."
        )
    if page[limit:]:
        total = await listing.count(wanted)
        print_notice(f"These are the newest {limit:,} of {total:,}. --limit shows more.")


def _describe_tags(view: records.View) -> str:
    return ", ".join(f"{name}={value}" for name, value in view.get("tags", {}).items())


def _describe_wait(waits_on: str, receives: list[str]) -> str:
    """Puts a join set's id into words. `receives` are the messages that it would take."""
    message = f"the message {_cell_text(' or '.join(receives), 80)}" if receives else "a message"
    name = ids.given_name(waits_on)
    if ids.is_one_off(waits_on):
        return {"receive": message, "sleep": "a timer", "": "a step"}.get(name, f"the step {name}")
    if ids.is_named(waits_on):
        return f"the join set {name}"
    if ids.is_numbered(waits_on):
        return f"join set {ids.set_number(waits_on)}"
    return f"{waits_on}, such as {message}" if receives else waits_on


def _describe_state(view: records.View) -> str:
    if "outcome_kind" in view:
        return f"finished: {view['outcome_kind']}"
    if "waits_on" in view:
        also = "" if view["state"] == "waiting" else f"{view['state']}, "
        return f"{also}waiting for {_describe_wait(view['waits_on'], view.get('receives', []))}"
    return f"{view['state']} for {view['due']}" if "due" in view else str(view["state"])


@click.command()
@id_argument
@follow_option
@json_option
@connected
async def status(session: Session, id: str, following: bool, as_json: bool) -> None:
    """Say where an execution is, and what it waits for."""
    if following:
        await follow(session, id)
    found = await find(session.read, id)
    view = describe_execution(found)
    if held := await blocked_reasons.held_in_tree(
        session.read, found, await session.registry.refresh()
    ):
        view["held"] = held
    last = await session.read.events(id, -1, 1) if found.state == "finished" else []
    if last and isinstance(last[0], Finished):
        view["outcome"] = last[0].outcome
        view |= {"stack": last[0].stack} if last[0].stack else {}
    causes = await _causes(session, found)
    if as_json:
        view |= {"causes": [_describe_cause(cause) for cause in causes]} if causes else {}
        return print_json(view)
    view["state"] = _describe_state(view)
    if "tags" in view:
        view["tags"] = _describe_tags(view)
    if held:
        view["held"] = "; ".join(f"{name} is {why}" for name, why in held.items())
    shown_elsewhere = "waits_on", "due", "outcome_kind", "stack"
    print_table(
        [(name, _cell_text(value)) for name, value in view.items() if name not in shown_elsewhere]
    )
    for cause in causes:
        print_result(_cause_text(cause))
    return None


@click.command()
@id_argument
@follow_option
@json_option
@connected
async def result(session: Session, id: str, following: bool, as_json: bool) -> int:
    """Print an execution's outcome. The exit status is 0 only for ok."""
    if following:
        return await follow_and_print(session, id, as_json)
    outcome = await steps.outcome(session.read, id)
    if isinstance(outcome, ExecutionState):
        state = _describe_state(describe_execution(outcome))
        raise SteleError("unfinished", f"{id} has not finished: it is {state}. Add -f to wait.")
    return print_outcome(outcome, as_json)


@click.command()
@id_argument
@json_option
@connected
async def events(session: Session, id: str, as_json: bool) -> None:
    """Print an execution's history."""
    id = (await find(session.read, id)).id
    timeline = records.timeline(id, await steps.history(session.read, id))
    if as_json:
        return print_json(timeline)
    rows = []
    for view in timeline:
        start = view.pop("position", ""), view.pop("at"), view.pop("event")
        rows.append((*start, " ".join(f"{k}={_cell_text(v, 300)}" for k, v in view.items())))
    return print_table(rows)


@click.command()
@id_argument
@click.option("--tree", is_flag=True, help="With those of all its children.")
@json_option
@connected
async def logs(session: Session, id: str, tree: bool, as_json: bool) -> None:
    """Print what an execution logged."""
    id = (await find(session.read, id)).id
    lines = [
        (line, member)
        async for member in _tree_ids(session, id, tree)
        for line in await session.read.logs(member)
    ]
    lines.sort(key=lambda pair: pair[0].at)
    if as_json:
        return print_json([{"id": member, **records.log_line(line)} for line, member in lines])
    for line, member in lines:
        source = f"{member} " if tree else ""
        attempt = f"(attempt {line.attempt}) " if (line.attempt or 1) > 1 else ""
        message = line.message.replace("\n", "\n    ")  # so that no line passes for another entry
        print_result(f"{moment(line.at)} {line.level:5} {source}{attempt}{message}")
    return None


@click.command()
@id_argument
@click.option("--limit", type=click.IntRange(1, 10_000), default=50, show_default=True, metavar="N")
@json_option
@connected
async def runs(session: Session, id: str, limit: int, as_json: bool) -> None:
    """List an id's runs, newest first. The other commands take the ids that it prints."""
    found = [describe_run(run) for run in await runs_of(session.read, id, limit + 1)]
    if as_json:
        print_json(found[:limit])
    else:
        rows = [
            (run["run"], run["id"], run["created"], _describe_state(run)) for run in found[:limit]
        ]
        print_table(rows, ("RUN", "ID", "CREATED", "STATE"))
    if found[limit:]:
        print_notice(f"These are the newest {limit:,}. --limit shows more.")


async def _tree_ids(session: Session, id: str, tree: bool) -> AsyncIterator[str]:
    """Yield an execution's id and, if `tree` is set, the ids of all its descendants."""
    waiting = [id]
    while waiting:
        member = waiting.pop()
        yield member
        if tree:
            waiting += reversed(await steps.children(session.read, member))


def _cell_text(value: Any, longest: int = 2000) -> str:
    text = value.strip() if isinstance(value, str) else to_json(value)
    return text if len(text) <= longest else f"{text[: longest - 1]}…"


COMMANDS = [list_executions, status, result, events, logs, runs]
