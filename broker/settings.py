"""Limits that hold for the whole engine. `stele config` reads and changes them."""

import re

from msgspec import Struct, structs

from broker import wording
from journal.errors import SteleError

KIB, MIB = 1 << 10, 1 << 20


class Settings(Struct, frozen=True):
    value_limit: int = 4 * MIB
    memory_limit: int = 256 * MIB
    handler_value_limit: int = MIB
    handler_memory_limit: int = 64 * MIB
    body_limit: int = 32 * MIB
    log_limit: int = 256 * KIB
    history_limit: int = 256 * MIB
    event_limit: int = 500_000

    def memory_for(self, kind: str) -> int:
        return self.handler_memory_limit if kind == "handler" else self.memory_limit

    def show(self) -> dict[str, str]:
        return {name: _show(name, value) for name, value in structs.asdict(self).items()}

    def excess(self, what: str, amount: int, name: str) -> str:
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
    "history_limit": (KIB, 4096 * MIB),
    "event_limit": (10, 10_000_000),
}


def _show(name: str, value: int) -> str:
    return f"{value:,} events" if name == "event_limit" else wording.size(value)


def check_name(name: str) -> None:
    if name not in _RANGES:
        hint = wording.suggest(name, _RANGES) or f" The settings are {', '.join(_RANGES)}."
        raise SteleError("unknown_setting", f"There is no setting {wording.quote(name)}.{hint}")


def parse(name: str, text: str) -> int:
    check_name(name)
    low, high = _RANGES[name]
    units = {"events": 1} if name == "event_limit" else {**wording.UNITS, "bytes": 1}
    scales = {"": 1} | {unit.lower(): scale for unit, scale in units.items()}
    match = re.fullmatch(
        r"\s*([0-9]{1,15}|[0-9]{1,3}(?:,[0-9]{3}){1,4})\s*([a-z]*)\s*", text.lower()
    )
    if match and match[2] in scales:
        value = int(match[1].replace(",", "")) * scales[match[2]]
        if low <= value <= high:
            return value
    raise SteleError(
        "invalid_setting",
        f"{name} cannot be {wording.quote(text)}. Give a whole amount from {_show(name, low)} to "
        f"{_show(name, high)}, such as {Settings().show()[name]}.",
    )
