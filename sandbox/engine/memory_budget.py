"""The one memory budget of a process, and each run's claim on it.

The budget is held against the memory that the process really uses, so it covers guests, histories,
bodies and caches alike. A run that stays small is never held up. A larger one is granted memory
before it starts or goes on, going by the most that its function has lately needed.
"""

import asyncio
import contextlib
import gc
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from time import monotonic

from sandbox.engine import resources
from sandbox.engine.shortage import Shortage
from sandbox.guest import MIB, Guest

SMALL = 2 * MIB  # a run needs no grant up to this size
GROWTH = 32 * MIB  # granted ahead to a guest that is still computing, and has outgrown its grant
RESERVE = 256 * MIB  # at the top of the budget, so that one run can reach the default memory_limit
CGROUP_SHARE = 0.8
MACHINE_SHARE = 0.5  # as Redis and other workers may be on the same machine
RECHECK_SECONDS = 0.01
TRIM_SECONDS = 0.1
COLLECT_SECONDS = 2.0

# Frees about this many bytes if it can, and returns how many. The flag says that it is urgent.
Evictor = Callable[[int, bool], int]


class OverBudget(Shortage):
    """A run may not start yet. Its function is in `MemoryBudget.refused` until one may."""


def default_limit() -> int:
    machine = resources.machine_memory()
    cgroup = resources.cgroup_memory()
    if cgroup is not None and cgroup < machine:
        return int(cgroup * CGROUP_SHARE)
    return int(machine * MACHINE_SHARE)


class Claim:
    """The memory of one execution, webhook request or load of a function."""

    size = 0  # as last seen
    peak = 0
    granted = 0
    buffered = 0  # bytes that the host holds for it, such as a history or fetched bodies
    has_started = False
    is_parked = False  # it is a waiting workflow, which may be evicted
    waits = 0  # open waits for other runs, which may themselves need memory

    def __init__(self, budget: "MemoryBudget", name: str, start_timeout: float = 0) -> None:
        """`start_timeout` is how many seconds the run may wait for memory before it starts."""
        self.budget = budget
        self.name = name
        self.start_timeout = start_timeout
        self.guests: list[Guest] = []

    def __enter__(self) -> "Claim":
        self._token = current_claim.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        current_claim.reset(self._token)
        self.budget.release(self)

    def start(self) -> None:
        """Admits the run, before it has any effect. Raises `OverBudget` if it does not fit."""
        if not self.has_started and self.name in self.budget.expected:
            self.budget.admit(self)
        self.has_started = True

    def observe(self, at_least: int = 0) -> None:
        """Updates `size`. Pass `at_least` for a running guest, whose own `size` is out of date."""
        size = self.buffered
        for guest in self.guests:
            size += guest.size
        size = size if size > at_least else at_least
        self.size = size
        if size > SMALL:
            expected = self.budget.expected
            self.peak = max(self.peak, size)
            expected[self.name] = max(expected.get(self.name, 0), size)

    def needs_grant(self) -> bool:
        return self.budget.expected.get(self.name, 0) > self.granted

    def try_to_grow(self, ahead: int) -> bool:
        """Take a grant, with `ahead` bytes beyond its size, if that needs no wait."""
        return self.budget.try_grant(self, ahead)

    async def grow(self) -> None:
        """Wait for a grant. The wait does not count against its guests' time limits."""
        await self.budget.grant(self)

    async def hold(self, buffered: int) -> None:
        """Note how many bytes the host now holds for it, and wait until it may take more."""
        self.buffered = buffered
        self.observe()
        if self.needs_grant():
            self.start()
            await self.grow()

    def park(self, size: int) -> None:
        """Marks the run as waiting with `size` bytes, and gives back the rest of its grant."""
        self.is_parked = True
        if size > SMALL or self.granted:
            self.observe(size)
            self.budget.record(self, self.size)

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """Wrap a wait for another run, so that the other is not made to wait for this one."""
        self.waits += 1
        try:
            yield
        finally:
            self.waits -= 1


current_claim: ContextVar[Claim | None] = ContextVar("claim", default=None)


def waiting() -> contextlib.AbstractContextManager[None]:
    """`Claim.waiting`, for the current task's claim if it has one."""
    claim = current_claim.get()
    return claim.waiting() if claim else contextlib.nullcontext()


async def hold(buffered: int) -> None:
    """`Claim.hold`, for the current task's claim if it has one."""
    if claim := current_claim.get():
        await claim.hold(buffered)


class MemoryBudget:
    """Grants memory to claims.

    Any claim may have memory below the soft limit. The reserve above that is for the oldest claim
    of each function, so that one function cannot shut out the others. A claim that fits nowhere
    goes on only when no other could end and make room, so that the process always makes progress.
    """

    def __init__(self, limit: int | None = None) -> None:
        self.is_default = limit is None
        self.limit = limit or default_limit()
        self.expected: dict[str, int] = {}  # for each function whose runs are not small
        self.refused: set[str] = set()
        self.evictors: list[Evictor] = []
        self.in_children = 0  # bytes that the processes of a Python app hold
        self.on_freed: Callable[[], None] = lambda: None
        self._claims: dict[Claim, None] = {}  # those with a grant, oldest first
        self._blocked: dict[Claim, list[asyncio.Future[None]]] = {}
        self._evicted_at = 0.0
        self._trimmed_at = 0.0
        self._collected_at = 0.0
        self._rechecking: asyncio.Task[None] | None = None

    @property
    def soft_limit(self) -> int:
        return self.limit - min(RESERVE, self.limit // 2)

    def spare_runs(self) -> int:
        """Evict whatever is past the soft limit, and say how many more small runs fit."""
        committed = self._committed()
        self._evict(committed - self.soft_limit)
        return max(0, self.limit - committed) // SMALL

    def can_cache(self, size: int) -> bool:
        """Whether there is room for something that only saves time."""
        return size <= SMALL or self._fits(size, may_use_reserve=False)

    def evict_some(self) -> None:
        """Have every evictor free something, for a shortage that the budget cannot see."""
        for evictor in self.evictors:
            evictor(1, False)

    def admit(self, claim: Claim) -> None:
        """Grants a new run what its function is expected to need, or raises `OverBudget`."""
        if not self._may_start(claim.name):
            self.refused.add(claim.name)
            self._keep_rechecking()
            raise OverBudget(
                f"A run needs about {self.expected[claim.name] // MIB} MiB, and the memory budget "
                f"of {self.limit // MIB} MiB has no room for it yet."
            )
        self.record(claim, self.expected[claim.name])

    async def grant(self, claim: Claim) -> None:
        if claim not in self._blocked and self.try_grant(claim):
            return
        granted = asyncio.get_running_loop().create_future()
        self._blocked.setdefault(claim, []).append(granted)
        self._keep_rechecking()
        await granted

    def try_grant(self, claim: Claim, ahead: int = 0) -> bool:
        wanted = max(self.expected.get(claim.name, 0), claim.size + ahead)
        is_oldest = self._oldest_of(claim.name) in (claim, None)
        more = wanted - max(claim.granted, claim.size)
        if self._fits(more, may_use_reserve=is_oldest) or self._is_last_resort(claim):
            self.record(claim, wanted)
            return True
        return False

    def record(self, claim: Claim, granted: int) -> None:
        claim.granted = granted
        self._claims[claim] = None

    def release(self, claim: Claim) -> None:
        self._claims.pop(claim, None)
        if claim.size and (claim.granted or claim.peak):  # so that the estimate can fall again
            expected = max(claim.peak, self.expected.pop(claim.name, 0) * 3 // 4)
            if expected > SMALL:
                self.expected[claim.name] = expected
        claim.granted = 0
        claim.peak = 0

    def close(self) -> None:
        if self._rechecking is not None:
            self._rechecking.cancel()

    def _may_start(self, name: str) -> bool:
        size = self.expected.get(name, 0)
        running = {claim.name for claim in self._claims}
        is_first = name not in running
        # While a function has no run at all for lack of room, the others start no second one.
        is_fair = is_first or self.refused <= running
        if is_fair and self._fits(size, may_use_reserve=is_first):
            return True
        return all(claim.waits and claim not in self._blocked for claim in self._claims)

    def _is_last_resort(self, claim: Claim) -> bool:
        """Whether every other claim is waiting too, so that none would end or be evicted."""
        return all(
            other is claim or other.waits or other in self._blocked for other in self._claims
        )

    def _fits(self, more: int, may_use_reserve: bool) -> bool:
        wanted = self._committed() + more
        if self._evict(wanted - self.soft_limit):
            wanted = self._committed() + more
        return wanted <= (self.limit if may_use_reserve else self.soft_limit)

    def _committed(self) -> int:
        """What the process and its children use, and what it has granted that is not used yet."""
        unused = sum(max(0, claim.granted - claim.size) for claim in self._claims)
        return resources.memory_in_use() + self.in_children + unused

    def _evict(self, excess: int) -> bool:
        """Asks the evictors to free `excess` bytes, and returns whether it did ask.

        An evicted run frees its memory a moment later, so calls in quick succession do nothing.
        """
        if excess <= 0 or (now := monotonic()) < self._evicted_at + RECHECK_SECONDS:
            return False
        self._evicted_at = now
        is_urgent = resources.memory_in_use() + self.in_children > self.limit
        for evictor in self.evictors:
            if excess > 0:
                excess -= evictor(excess, is_urgent)
        if excess > 0 and now > self._collected_at + COLLECT_SECONDS:
            self._collected_at = now
            gc.collect()
        if excess > 0 and now > self._trimmed_at + TRIM_SECONDS:
            self._trimmed_at = now
            resources.return_freed_memory()
        return True

    def _keep_rechecking(self) -> None:
        if self._rechecking is None or self._rechecking.done():
            self._rechecking = asyncio.create_task(self._recheck())

    async def _recheck(self) -> None:
        """Memory is also freed where no claim ends, as by a commit, so look at intervals."""
        while self._blocked or self.refused:
            began = monotonic()
            await asyncio.sleep(RECHECK_SECONDS)
            self._wake_blocked(monotonic() - began)
            if admissible := {name for name in self.refused if self._may_start(name)}:
                self.refused -= admissible
                self.on_freed()

    def _wake_blocked(self, waited: float) -> None:
        failed: set[str] = set()  # a function's claims go on in order, which also saves work
        for claim, futures in list(self._blocked.items()):
            for deadline in {guest.deadline for guest in claim.guests}:
                deadline.ends += waited
            waiters = [future for future in futures if not future.cancelled()]
            is_oldest = claim is self._oldest_of(claim.name)
            if waiters and claim.name in failed and not is_oldest:
                continue
            if waiters and not self.try_grant(claim):
                failed.add(claim.name)
                continue
            del self._blocked[claim]
            for future in waiters:
                future.set_result(None)

    def _oldest_of(self, name: str) -> Claim | None:
        return next((claim for claim in self._claims if claim.name == name), None)
