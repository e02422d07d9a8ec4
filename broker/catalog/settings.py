"""Limits that hold for the whole engine. `stele config` reads and changes them."""

import re

from msgspec import Struct, structs

from journal.model import defaults
from stele_core.durations import DAY, SECOND, UNITS
from stele_core.errors import SteleError
from stele_core.text import SIZE_UNITS, quote, size, suggest

KIB = 1 << 10
MIB = 1 << 20

# Longest first, so that a retention is shown in the largest unit that states it exactly.
_TIME_UNITS = {unit: ms for unit, ms in reversed(UNITS.items()) if ms >= SECOND}
_COUNTED = {"event_limit": "events", "tree_limit": "executions", "depth_limit": "levels"}


class Settings(Struct, frozen=True):
    """The engine-wide limits. Sizes are in bytes, and times in milliseconds."""

    value_limit: int = 4 * MIB
    memory_limit: int = 256 * MIB
    handler_value_limit: int = MIB
    handler_memory_limit: int = 64 * MIB
    body_limit: int = 32 * MIB
    log_limit: int = 256 * KIB
    stream_limit: int = defaults.STREAM_LIMIT
    history_limit: int = 256 * MIB
    event_limit: int = 500_000
    tree_limit: int = defaults.TREE_LIMIT
    depth_limit: int = defaults.DEPTH_LIMIT
    rejected_limit: int = defaults.REJECTED_LIMIT
    retention: int = 7 * DAY  # in milliseconds
    results_retention: int = DAY

    def memory_for(self, kind: str) -> int:
        return self.handler_memory_limit if kind == "handler" else self.memory_limit

    def show(self) -> dict[str, str]:
        return {name: _show(name, value) for name, value in structs.asdict(self).items()}

    def excess(self, what: str, amount: int, name: str) -> str:
        """Word the error for an amount that is over the setting `name`."""
        return (
            f"{what} {_show(name, amount)}, and the limit is {_show(name, getattr(self, name))}. "
            f"`stele config set {name}` changes it."
        )


_RANGES = {
    "value_limit": (KIB, 64 * MIB),
    "memory_limit": (4 * MIB, 2048 * MIB),
    "handler_value_limit": (KIB, 64 * MIB),
    "handler_memory_limit": (4 * MIB, 2048 * MIB),
    "body_limit": (KIB, 256 * MIB),
    "log_limit": (0, 64 * MIB),
    "stream_limit": (KIB, 1024 * MIB),
    "history_limit": (KIB, 4096 * MIB),
    "event_limit": (10, 10_000_000),
    "tree_limit": (10, 100_000_000),
    "depth_limit": (1, 10_000),
    "rejected_limit": (64 * KIB, 4096 * MIB),
    "retention": (1000, 3650 * DAY),
    "results_retention": (1000, 3650 * DAY),
}


def _show(name: str, value: int) -> str:
    if name.endswith("retention"):
        unit = next(unit for unit, scale in _TIME_UNITS.items() if value % scale == 0)
        amount = value // _TIME_UNITS[unit]
        return f"{amount:,} {unit[:-1] if amount == 1 else unit}"
    return f"{value:,} {_COUNTED[name]}" if name in _COUNTED else size(value)


def _scales(name: str) -> dict[str, int]:
    """Map each spelling of a unit to its size. A time must be given with a unit."""
    if name.endswith("retention"):
        return {
            spelling: ms
            for unit, ms in _TIME_UNITS.items()
            for spelling in (unit, unit[:-1], unit[0])
        }
    units = {_COUNTED[name]: 1} if name in _COUNTED else {**SIZE_UNITS, "bytes": 1}
    return {"": 1} | {unit.lower(): scale for unit, scale in units.items()}


def check_name(name: str) -> None:
    if name not in _RANGES:
        hint = suggest(name, _RANGES) or f" The settings are {', '.join(_RANGES)}."
        raise SteleError("unknown_setting", f"There is no setting {quote(name)}.{hint}")


def parse(name: str, text: str) -> int:
    """Return the value that a user's text gives a setting, or raise if it is out of range."""
    check_name(name)
    low, high = _RANGES[name]
    scales = _scales(name)
    match = re.fullmatch(
        r"\s*([0-9]{1,15}|[0-9]{1,3}(?:,[0-9]{3}){1,4})\s*([a-z]*)\s*", text.lower()
    )
    if match and match[2] in scales:
        value = int(match[1].replace(",", "")) * scales[match[2]]
        if low <= value <= high:
            return value
    raise SteleError(
        "invalid_setting",
        f"{name} cannot be {quote(text)}. Give a whole amount from {_show(name, low)} to "
        f"{_show(name, high)}, such as {Settings().show()[name]}.",
    )
