"""Lists and pauses schedules, and adds or removes those that no deployment declares."""

import itertools
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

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
from journal.model.execution import ExecutionState
from journal.model.reports import ScheduleProgress
from stele_core.cron import cron
from stele_core.text import moment, quote, suggest

BY_HAND = "hand"  # the origin of a schedule that was added with a command or the API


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


class _Status(NamedTuple):
    """A schedule with what it has done."""

    schedule: CronSchedule
    progress: ScheduleProgress
    last: ExecutionState | None  # unless retention has deleted it

    @property
    def failures(self) -> int:
        """How many of its runs in a row have failed, up to the latest that has ended."""
        if self.last is None or self.last.outcome is None:
            return self.progress.failures
        return 0 if self.last.outcome in ("ok", "cancelled") else self.progress.failures + 1

    def problem(self, catalog: Catalog) -> str | None:
        """Why its ticks do not get their work done, if they do not."""
        function = self.schedule.function
        if self.schedule.problem:
            return f"It does not tick until it is corrected. {self.schedule.problem}"
        if function not in catalog.functions:
            return f"{function} is not deployed, so its ticks start nothing."
        if function in catalog.paused:
            return f"{function} is paused, so its runs do not start."
        if self.progress.problem or not self.failures:
            return self.progress.problem
        runs = "run" if self.failures == 1 else f"{self.failures:,} runs"
        error = self.last and self.last.error
        return f"Its last {runs} failed: {error}" if error else f"Its last {runs} failed."

    def _state(self) -> str:
        if self.schedule.problem:
            return "invalid"
        if self.schedule.paused:
            return "paused"
        if self.schedule.awaits:
            return "waiting"
        return "active" if self.progress.next else "done"

    def view(self, catalog: Catalog) -> dict[str, Any]:
        """Describe it for users, with its state and its next three ticks."""
        schedule, progress, last = self
        coming = [progress.next] if progress.next and schedule.is_active else []
        if coming and schedule.cron != cron.ONCE:
            coming += itertools.islice(schedule.calendar.after(coming[0]), 2)
        last_at = progress.last_at or (last and last.created)  # format 2 did not store it
        return {
            "name": schedule.name,
            "function": schedule.function,
            "cron": schedule.cron,
            "timezone": schedule.timezone,
            "overlap": "allow" if schedule.overlap else "skip",
            "origin": schedule.origin,
            "state": self._state(),
            "awaits": schedule.awaits,
            **msgspec.structs.asdict(progress),
            "last_at": moment(last_at) if last_at else None,
            "last_state": last and (last.outcome or last.phase),
            "failures": self.failures,
            "problem": self.problem(catalog),
            "next": [moment(time) for time in coming],
        }


class ScheduleService:
    """Carries out the schedule commands of the command line, the API and the web pages."""

    def __init__(self, journal: Journal, registry: Registry) -> None:
        self._journal = journal
        self._registry = registry

    async def list(self, start: int = 0, limit: int = sys.maxsize) -> list[dict[str, Any]]:
        """Describe schedules in the order of their names. Working out their ticks is slow."""
        catalog = await self._registry.refresh()
        statuses = await self._statuses(catalog, sorted(catalog.schedules)[start:][:limit])
        return [status.view(catalog) for status in statuses]

    async def show(self, name: str) -> dict[str, Any]:
        catalog = await self._registry.refresh()
        [status] = await self._statuses(catalog, [_find(catalog, name).name])
        return status.view(catalog)

    async def problems(self) -> dict[str, str]:
        """Return the problem of each schedule that has one, and has ticks to come."""
        catalog = await self._registry.refresh()
        return {
            status.schedule.name: problem
            for status in await self._statuses(catalog, sorted(catalog.schedules))
            if not status.schedule.paused
            and (status.progress.next or status.schedule.problem)
            and (problem := status.problem(catalog))
        }

    async def _statuses(self, catalog: Catalog, names: Sequence[str]) -> Sequence[_Status]:
        stored = await self._journal.read.progress()
        progress = {name: stored.get(name, ScheduleProgress()) for name in names}
        last_ids = [each.last for each in progress.values() if each.last]
        runs = {run.id: run for run in await self._journal.read.executions(last_ids)}
        return [
            _Status(catalog.schedules[name], each, runs.get(each.last or ""))
            for name, each in progress.items()
        ]

    async def add(self, schedule: CronSchedule) -> None:
        """Add a schedule, or replace one of the same name that was added this way.

        A paused schedule stays paused, as it does through a deploy.
        """

        async def edit(change: CatalogChange) -> None:
            try:
                parse_label(schedule.name)
            except ValueError as error:
                raise Rejection(
                    "invalid_request", f"The name {quote(schedule.name)}: {error}"
                ) from None
            paused = False
            if old := change.schedules.get(schedule.name):
                _require_by_hand(old)
                paused = old.paused
            checked = check_schedule(change.catalog, schedule)
            change.schedules[schedule.name] = msgspec.structs.replace(
                checked, origin=BY_HAND, paused=paused
            )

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
