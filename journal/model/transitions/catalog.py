"""Transitions that change the catalog or fire its schedules."""

from typing import Literal

from journal.model.transitions.base import (
    LuaTable,
    NewExecution,
    Transition,
)


class Rate(LuaTable):
    """A rate limit: at most `count` starts in any `per_ms` milliseconds."""

    count: int
    per_ms: int


class Limits(LuaTable):
    """A function's flow control, as the catalog's part `limits` has it."""

    at_once: int | None = None
    rate: Rate | None = None
    keyed: bool = False
    paused: bool = False


CatalogPart = Literal["catalog", "limits", "settings", "realms", "schedules", "apps"]
CatalogParts = dict[CatalogPart, dict[str, str]]


class NextTick(LuaTable):
    """When a schedule ticks next. `afresh` forgets what it has done so far."""

    next: int | None = None
    afresh: bool = False


class PublishCatalog(Transition[Literal["published", "stale"]]):
    """Changes the catalog, if it is still at `revision`."""

    revision: int
    put: CatalogParts = {}  # noqa: RUF012 (msgspec copies it)
    drop: dict[CatalogPart, list[str]] = {}  # noqa: RUF012 (msgspec copies it)
    starts: dict[str, NextTick] = {}  # noqa: RUF012 (msgspec copies it)
    becomes: int | None = None  # the revision, for a shard that copies the first one's catalog

    @classmethod
    def between(cls, revision: int, before: CatalogParts, after: CatalogParts) -> "PublishCatalog":
        """Returns the transition that turns the catalog `before` into `after`."""
        step = cls(revision)
        for part, entries in after.items():
            if put := {
                name: value for name, value in entries.items() if before[part].get(name) != value
            }:
                step.put[part] = put
            if drop := [name for name in before[part] if name not in entries]:
                step.drop[part] = drop
        return step


class TickFired(LuaTable):
    """Says that a tick has been dealt with, and when the next one is due, if ever."""

    next: int | None = None


class FireTick(Transition[Literal["stale"] | TickFired]):
    """Fires one tick of a schedule. Every dispatcher may try, and only the first has an effect."""

    name: str
    due: int
    revision: int
    next: int | None = None
    missed: int = 0
    overlap: bool = False
    new: NewExecution | None = None
    problem: str | None = None  # why there is no `new`
    expires: int | None = None  # by when more ticks will have been missed than it says


class DeleteVersions(Transition[Literal["forgotten", "stale"]]):
    """Deletes code that neither the catalog nor any execution uses."""

    revision: int
    versions: list[str]
    sources: list[str]
