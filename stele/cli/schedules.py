"""`stele schedule`."""

from collections.abc import Collection
from typing import Any

import click

from broker.catalog.definitions import CronSchedule
from broker.schedules.service import ScheduleService
from stele.cli.common import TEXT, Session, connected, json_argument, json_option
from stele.cli.output import print_json, print_notice, print_result, print_table

name_argument = click.argument("name", type=TEXT)


@click.group()
def schedule() -> None:
    pass


def _schedules(session: Session) -> ScheduleService:
    return ScheduleService(session.journal, session.registry)


def _describe_state(view: dict[str, Any]) -> str:
    if view["state"] == "active":
        return f"next at {', '.join(time.replace('.000', '') for time in view['next'])}"
    if view["state"] == "invalid":
        return f"invalid. {view['problem']}"
    return f"waiting for {view['awaits']}" if view["state"] == "waiting" else str(view["state"])


def _state_and_problem(view: dict[str, Any]) -> str:
    state = _describe_state(view | {"next": view["next"][:1]})
    return (
        f"{state}. {view['problem']}" if view["problem"] and view["state"] != "invalid" else state
    )


def _print_schedule(view: dict[str, Any]) -> None:
    print_result(f"Schedule {view['name']}: {_describe_state(view)}")


async def print_next_ticks(session: Session, origins: Collection[str]) -> None:
    """Print the next ticks of the schedules that these apps or realms declare."""
    for view in await _schedules(session).list():
        if view["origin"] in origins:
            _print_schedule(view)


@schedule.command("list")
@json_option
@connected
async def list_schedules(session: Session, as_json: bool) -> None:
    """List schedules, with what each has done and when it next ticks."""
    views = await _schedules(session).list()
    if as_json:
        return print_json(views)
    if not views:
        return print_notice("There are none. `stele schedule add` adds one.")
    columns = "name", "function", "cron", "timezone", "fired", "skipped", "missed"
    rows = [
        (
            *(view[column] for column in columns),
            _state_and_problem(view),
        )
        for view in views
    ]
    return print_table(rows, [*map(str.upper, columns), "STATE"])


@schedule.command()
@name_argument
@click.argument("cron", type=TEXT)
@click.argument("function", type=TEXT)
@click.argument("params", type=TEXT, required=False)
@click.option("--timezone", type=TEXT, default="UTC", show_default=True, metavar="ZONE")
@click.option(
    "--overlap",
    type=click.Choice(["skip", "allow"]),
    default="skip",
    show_default=True,
    help="What a tick does while the last one still runs.",
)
@json_option
@connected
async def add(
    session: Session, params: str | None, overlap: str, as_json: bool, **declared: Any
) -> None:
    """Call a function on a schedule, or change a schedule that was added like this.

    CRON has five fields, or six with seconds first. PARAMS is JSON, or @FILE.
    """
    given = None if params is None else json_argument(params).decode()
    await _schedules(session).add(
        CronSchedule(params=given, overlap=overlap == "allow", **declared)
    )
    (print_json if as_json else _print_schedule)(await _schedules(session).show(declared["name"]))


@schedule.command()
@name_argument
@connected
async def remove(session: Session, name: str) -> None:
    """Remove a schedule that was added by hand."""
    await _schedules(session).remove(name)
    print_result(f"Removed {name}.")


@schedule.command()
@name_argument
@connected
async def pause(session: Session, name: str) -> None:
    """Stop a schedule from ticking."""
    await _schedules(session).pause(name, True)
    _print_schedule(await _schedules(session).show(name))


@schedule.command()
@name_argument
@connected
async def resume(session: Session, name: str) -> None:
    """Let it tick again, from now on."""
    await _schedules(session).pause(name, False)
    _print_schedule(await _schedules(session).show(name))
