"""Workflows that this worker keeps in memory, and which of them to let go."""

from collections import OrderedDict
from time import monotonic
from typing import Protocol

from workers.intake import MOST_AT_ONCE

BUDGET = 256 << 20
TYPICAL = 400 << 10  # a guest that has just started
IDLE_SECONDS = 30.0  # a workflow that waits longer than this goes back to Redis
GRACE_SECONDS = 0.5  # and one that has waited less is not pushed out by a newcomer


class Resident(Protocol):
    @property
    def size(self) -> int: ...

    def hand_back(self) -> None: ...


class Residents:
    def __init__(self) -> None:
        self._sizes: dict[object, int] = {}
        self._used = 0
        self._parked: OrderedDict[Resident, float] = OrderedDict()  # longest idle first

    def admit(self, resident: object) -> None:
        self._weigh(resident, TYPICAL)

    def park(self, resident: Resident) -> None:
        self._weigh(resident, resident.size)
        self._parked[resident] = monotonic()

    def unpark(self, resident: Resident) -> None:
        del self._parked[resident]

    def forget(self, resident: object) -> None:
        self._used -= self._sizes.pop(resident, 0)
        self._parked.pop(resident, None)  # type: ignore[call-overload]

    def make_room(self) -> int:
        """Evict whom we should, and say how many more workflows fit. Replay brings one back."""
        now = monotonic()
        while self._parked:
            resident, since = next(iter(self._parked.items()))
            crowded = self._used > BUDGET - MOST_AT_ONCE * TYPICAL
            if now - since < (GRACE_SECONDS if crowded else IDLE_SECONDS):
                break
            resident.hand_back()
        return max(0, (BUDGET - self._used) // TYPICAL)

    def _weigh(self, resident: object, size: int) -> None:
        self._used += size - self._sizes.get(resident, 0)
        self._sizes[resident] = size
