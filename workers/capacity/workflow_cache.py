"""Workflows that this worker keeps in memory, and which of them to let go."""

from collections import OrderedDict
from time import monotonic
from typing import Protocol

from sandbox.engine.memory_budget import SMALL, Claim, MemoryBudget

SHARE = 4  # workflows are kept in a quarter of the memory budget
LARGEST_SHARE = 256 << 20  # as keeping more would save little
CROWDED = 0.9  # of the share, past which room is made for newcomers
TYPICAL = 400 << 10  # a guest that has just started
IDLE_SECONDS = 30.0  # a workflow that waits longer than this goes back to Redis
GRACE_SECONDS = 0.5  # and one that has waited less is not pushed out by a newcomer


class Resident(Protocol):
    claim: Claim

    @property
    def size(self) -> int: ...

    def hand_back(self) -> None: ...


class Residents:
    def __init__(self, budget: MemoryBudget, most: int) -> None:
        self._budget, self._most = budget, most
        self._sizes: dict[object, int] = {}
        self._used = 0
        # The part of that above `SMALL` for each. The budget decides how many large workflows
        # may run, so it does not keep the small ones out.
        self._large = 0
        self._parked: OrderedDict[Resident, float] = OrderedDict()  # longest idle first

    def admit(self, resident: object) -> None:
        self._weigh(resident, TYPICAL)

    def park(self, resident: Resident) -> None:
        self._weigh(resident, size := resident.size)
        resident.claim.park(size)
        self._parked[resident] = monotonic()

    def unpark(self, resident: Resident) -> None:
        resident.claim.is_parked = False
        del self._parked[resident]

    def forget(self, resident: object) -> None:
        self._weigh(resident, 0)
        del self._sizes[resident]
        self._parked.pop(resident, None)  # type: ignore[call-overload]

    def make_room(self) -> int:
        """Evict whom we should, and say how many more workflows fit. Replay brings one back."""
        now = monotonic()
        share = min(self._budget.limit // SHARE, LARGEST_SHARE)
        while self._parked:
            resident, since = next(iter(self._parked.items()))
            crowded = self._used > share * CROWDED or len(self._sizes) > self._most * CROWDED
            if now - since < (GRACE_SECONDS if crowded else IDLE_SECONDS):
                break
            resident.hand_back()
        by_size = (share - self._used + self._large) // TYPICAL
        return max(0, min(by_size, self._most - len(self._sizes)))

    def evict(self, excess: int, is_urgent: bool) -> int:
        """Free about this many bytes, longest idle first. If urgent, large ones get no grace."""
        freed, now = 0, monotonic()
        for resident, since in list(self._parked.items()):
            size = self._sizes[resident]
            if freed < excess and (now - since >= GRACE_SECONDS or (is_urgent and size > SMALL)):
                resident.hand_back()
                freed += size
        return freed

    def _weigh(self, resident: object, size: int) -> None:
        before = self._sizes.get(resident, 0)
        self._sizes[resident] = size
        self._used += size - before
        if size > SMALL or before > SMALL:
            self._large += max(size, SMALL) - max(before, SMALL)
