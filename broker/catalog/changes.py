"""Changes the catalog atomically: edit a copy, publish it, and start again on a conflict."""

from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

import msgspec

from broker.catalog import settings
from broker.catalog.catalog import Catalog
from broker.catalog.definitions import CronSchedule
from broker.catalog.registry import Registry
from broker.executions.rejection import Rejection
from journal.journal import Journal
from journal.model.transitions import CatalogParts, Limits, NextTick, PublishCatalog
from stele_core.cron.cron import ONCE

T = TypeVar("T")

APPROVAL = "its handler's approval"  # what a schedule may await


class CatalogChange:
    """An editable copy of a catalog. `catalog` is the original."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.functions = dict(catalog.functions)
        self.realms = dict(catalog.realms)
        self.schedules = dict(catalog.schedules)
        self.settings = catalog.settings
        self.paused = catalog.paused
        self.apps = dict(catalog.apps)

    def result(self) -> Catalog:
        """Return the catalog as it will be after this change."""
        return Catalog(
            self.catalog.revision,
            self.functions,
            self.settings,
            self.realms,
            self.schedules,
            self.paused,
            self.apps,
        )

    def removed_functions(self) -> list[str]:
        return [name for name in self.catalog.functions if name not in self.functions]

    def replace_schedules(self, origin: str, schedules: list[CronSchedule]) -> None:
        """Replace the schedules of one manifest or realm. A paused one stays paused."""
        kept = {
            name: existing for name, existing in self.schedules.items() if existing.origin != origin
        }
        for schedule in schedules:
            if (other := kept.get(schedule.name)) and other.origin != origin:
                raise Rejection(
                    "conflict",
                    f"The schedule {schedule.name} already comes from elsewhere ({other.origin}). "
                    "Rename it, or remove the other.",
                )
            old = self.catalog.schedules.get(schedule.name)
            paused = old is not None and old.paused
            kept[schedule.name] = msgspec.structs.replace(schedule, origin=origin, paused=paused)
        self.schedules = kept

    def _hold_back_unapproved(self) -> None:
        """Hold the schedules that call an unapproved handler, other than a realm's own."""
        for name, schedule in self.schedules.items():
            target = self.functions.get(schedule.function)
            if not schedule.origin.startswith("realm "):
                realm = self.realms[target.realm] if target and target.realm else None
                waits = realm is not None and schedule.function not in realm.approved
                awaits = APPROVAL if waits else None
                self.schedules[name] = msgspec.structs.replace(schedule, awaits=awaits)

    def step(self, now: int) -> PublishCatalog | None:
        """Return the transition that publishes this change, or None if nothing changed."""
        self._hold_back_unapproved()
        step = PublishCatalog.between(
            self.catalog.revision, _stored(CatalogChange(self.catalog)), _stored(self)
        )
        for name, schedule in self.schedules.items():
            old = self.catalog.schedules.get(name)
            is_new = old is None or old.identity != schedule.identity
            resumed = old is not None and schedule.is_active and not old.is_active
            if is_new and schedule.cron == ONCE:
                step.starts[name] = NextTick(now, is_new)
            elif (is_new or resumed) and schedule.cron != ONCE and not schedule.problem:
                step.starts[name] = NextTick(next(schedule.calendar.after(now), None), is_new)
        return step if step.put or step.drop else None


def _stored(change: CatalogChange) -> CatalogParts:
    """Encode a catalog as the hashes that Redis holds."""

    def as_json(entries: Mapping[str, object]) -> dict[str, str]:
        return {name: msgspec.json.encode(value).decode() for name, value in entries.items()}

    functions = change.functions.items()
    limits = {
        name: Limits(function.at_once, function.rate, function.key_position is not None)
        for name, function in functions
        if function.at_once or function.rate
    }
    for name in change.paused:
        limits.setdefault(name, Limits()).paused = True
    return {
        "catalog": {name: function.version for name, function in functions},
        "limits": as_json(limits),
        "settings": as_json(msgspec.structs.asdict(change.settings)),
        "realms": as_json(change.realms),
        "schedules": as_json(change.schedules),
        "apps": as_json(change.apps),
    }


async def change_catalog(
    journal: Journal, registry: Registry, edit: Callable[[CatalogChange], Awaitable[T]]
) -> T:
    """Apply `edit` and publish the result. It is run again if another change gets in first."""
    while True:
        change = CatalogChange(await registry.refresh())
        result = await edit(change)
        step = change.step(await journal.read.time())
        if step is None or await journal.first.send(step) == "published":
            await registry.refresh()
            await registry.copier.copy(registry.catalog.revision)
            return result


async def configure(
    journal: Journal, registry: Registry, name: str, value: str
) -> settings.Settings:
    """Change one setting, and return them all."""

    parsed = settings.parse(name, value)

    async def edit(change: CatalogChange) -> settings.Settings:
        change.settings = msgspec.structs.replace(change.settings, **{name: parsed})
        return change.settings

    return await change_catalog(journal, registry, edit)
