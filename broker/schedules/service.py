"""Lists and pauses schedules, and adds or removes those that no deployment declares."""

import itertools
from typing import Any

import msgspec

from broker.catalog.catalog import Catalog
from broker.catalog.changes import CatalogChange, change_catalog
from broker.catalog.definitions import CronSchedule
from broker.catalog.registry import Registry
from broker.executions.admission import admit_root
from broker.executions.rejection import Rejection
from broker.realms.handler_values import check_input
from broker.types.names import parse_label
from journal.journal import Journal
from journal.read.queries import ScheduleProgress
from stele_core.cron import cron
from stele_core.text import moment, quote, suggest

BY_HAND = "hand"


def check_schedule(catalog: Catalog, schedule: CronSchedule) -> CronSchedule:
    """Check a schedule's times and params, and return it with its function's full name."""
    try:
        cron.check(schedule.cron, schedule.dialect, schedule.timezone)
    except ValueError as error:
        raise Rejection("invalid_request", str(error)) from None
    function = catalog.find(schedule.function)
    if function.kind == "handler":  # which need not be approved yet
        check_input(function, schedule.arguments or b"{}", catalog.settings)
    else:
        admit_root(catalog, function, None, schedule.arguments)
    return msgspec.structs.replace(schedule, function=function.name)


def view(schedule: CronSchedule, progress: ScheduleProgress) -> dict[str, Any]:
    """Describe a schedule for users, with its state and its next three ticks."""
    coming = [progress.next] if progress.next and schedule.is_active else []
    if coming and schedule.cron != cron.ONCE:
        coming += itertools.islice(schedule.calendar.after(coming[0]), 2)
    state = "active" if coming else "waiting" if schedule.awaits else "done"
    if schedule.paused:
        state = "paused"
    problem = progress.problem
    if schedule.problem:
        state = "invalid"
        problem = f"It does not tick until it is corrected. {schedule.problem}"
    return {
        "name": schedule.name,
        "function": schedule.function,
        "cron": schedule.cron,
        "timezone": schedule.timezone,
        "overlap": "allow" if schedule.overlap else "skip",
        "origin": schedule.origin,
        "state": state,
        "awaits": schedule.awaits,
        **msgspec.structs.asdict(progress),
        "problem": problem,
        "next": [moment(time) for time in coming],
    }


class ScheduleService:
    """Carries out the schedule commands of the command line, the API and the web pages."""

    def __init__(self, journal: Journal, registry: Registry) -> None:
        self._journal = journal
        self._registry = registry

    async def list(self) -> list[dict[str, Any]]:
        schedules = (await self._registry.refresh()).schedules
        progress = await self._journal.read.progress()
        return [
            view(schedules[name], progress.get(name, ScheduleProgress()))
            for name in sorted(schedules)
        ]

    async def show(self, name: str) -> dict[str, Any]:
        schedule = _find(await self._registry.refresh(), name)
        return view(schedule, (await self._journal.read.progress()).get(name, ScheduleProgress()))

    async def add(self, schedule: CronSchedule) -> None:
        """Add a schedule, or replace one of the same name that was added this way."""

        async def edit(change: CatalogChange) -> None:
            try:
                parse_label(schedule.name)
            except ValueError as error:
                raise Rejection(
                    "invalid_request", f"The name {quote(schedule.name)}: {error}"
                ) from None
            if old := change.schedules.get(schedule.name):
                _require_by_hand(old)
            checked = check_schedule(change.catalog, schedule)
            change.schedules[schedule.name] = msgspec.structs.replace(checked, origin=BY_HAND)

        await change_catalog(self._journal, self._registry, edit)

    async def remove(self, name: str) -> None:
        async def edit(change: CatalogChange) -> None:
            _require_by_hand(_find(change.catalog, name))
            del change.schedules[name]

        await change_catalog(self._journal, self._registry, edit)

    async def pause(self, name: str, paused: bool) -> None:
        """Pause or resume a schedule. Ticks that fall in a pause are not fired later."""

        async def edit(change: CatalogChange) -> None:
            change.schedules[name] = msgspec.structs.replace(
                _find(change.catalog, name), paused=paused
            )

        await change_catalog(self._journal, self._registry, edit)


def _find(catalog: Catalog, name: str) -> CronSchedule:
    if name not in catalog.schedules:
        hint = suggest(name, catalog.schedules) or " `stele schedule list` shows them."
        raise Rejection("unknown_schedule", f"There is no schedule {quote(name)}.{hint}")
    return catalog.schedules[name]


def _require_by_hand(schedule: CronSchedule) -> None:
    if schedule.origin != BY_HAND:
        raise Rejection(
            "conflict",
            f"The schedule {schedule.name} comes from the {schedule.origin}. "
            "Change it there and deploy, or pause it.",
        )
