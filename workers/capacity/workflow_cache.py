"""Workflows that this worker keeps in memory, and which of them to let go."""

from collections import OrderedDict
from time import monotonic
from typing import Protocol

from sandbox.engine.memory_budget import SMALL, Claim, MemoryBudget

SHARE = 4  # workflows are kept in a quarter of the memory budget
MAX_SHARE_SIZE = 256 << 20  # as keeping more would save little
CROWDED = 0.9  # of the share, past which room is made for newcomers
TYPICAL = 400 << 10  # a guest that has just started
IDLE_SECONDS = 30.0  # a workflow that waits longer than this goes back to Redis
GRACE_SECONDS = 0.5  # and one that has waited less is not pushed out by a newcomer


class CachedWorkflow(Protocol):
    claim: Claim

    @property
    def size(self) -> int: ...

    def hand_back(self) -> None: ...


class WorkflowCache:
    def __init__(self, budget: MemoryBudget, most: int) -> None:
        self._budget, self._most = budget, most
        self._sizes: dict[object, int] = {}
        self._used = 0
        # The part of that above `SMALL` for each. The budget decides how many large workflows
        # may run, so it does not keep the small ones out.
        self._large = 0
        self._parked: OrderedDict[CachedWorkflow, float] = OrderedDict()  # longest idle first

    def admit(self, workflow: object) -> None:
        self._weigh(workflow, TYPICAL)

    def park(self, workflow: CachedWorkflow) -> None:
        self._weigh(workflow, size := workflow.size)
        workflow.claim.park(size)
        self._parked[workflow] = monotonic()

    def unpark(self, workflow: CachedWorkflow) -> None:
        workflow.claim.is_parked = False
        del self._parked[workflow]

    def forget(self, workflow: object) -> None:
        self._weigh(workflow, 0)
        del self._sizes[workflow]
        self._parked.pop(workflow, None)  # type: ignore[call-overload]

    def make_room(self) -> int:
        """Evict whom we should, and say how many more workflows fit. Replay brings one back."""
        now = monotonic()
        share = min(self._budget.limit // SHARE, MAX_SHARE_SIZE)
        while self._parked:
            workflow, since = next(iter(self._parked.items()))
            crowded = self._used > share * CROWDED or len(self._sizes) > self._most * CROWDED
            if now - since < (GRACE_SECONDS if crowded else IDLE_SECONDS):
                break
            workflow.hand_back()
        by_size = (share - self._used + self._large) // TYPICAL
        return max(0, min(by_size, self._most - len(self._sizes)))

    def evict(self, excess: int, is_urgent: bool) -> int:
        """Free about this many bytes, longest idle first. If urgent, large ones get no grace."""
        freed, now = 0, monotonic()
        for workflow, since in list(self._parked.items()):
            size = self._sizes[workflow]
            if freed < excess and (now - since >= GRACE_SECONDS or (is_urgent and size > SMALL)):
                workflow.hand_back()
                freed += size
        return freed

    def _weigh(self, workflow: object, size: int) -> None:
        before = self._sizes.get(workflow, 0)
        self._sizes[workflow] = size
        self._used += size - before
        if size > SMALL or before > SMALL:
            self._large += max(size, SMALL) - max(before, SMALL)
