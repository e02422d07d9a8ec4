"""The pool of processes that each run one attempt at a time.

It runs `def` activities, and `async def` ones that are suspected of breaking a shared process.

Starting a process costs as much as thousands of quick attempts. So quick attempts go in batches to
the processes that there are, and are taken back if one before them turns out to be slow. The pool
grows only while slow attempts occupy all of it.
"""

import asyncio
import math
import os
from collections import deque
from time import monotonic

from sandbox.guest import Trapped
from sandbox.process.child import GRACE_SECONDS, AppFailed, Child
from sandbox.process.guests import ActivityGuest, NoProcess, timed_out, to_result
from sandbox.process.supervisor import IDLE_SECONDS, Supervisor
from stele_core.apps import wire
from stele_core.logs import log

MAX_BATCH = 32
QUICK_SECONDS = 0.00025  # a function that takes less on average is sent in batches
MAX_SAMPLE_SECONDS = 0.005  # so that one pause does not make a quick function look slow
SAMPLE_WEIGHT = 1 / 32
REVIEW_SECONDS = 0.01
PATIENCE_SECONDS = 0.02  # how long an attempt waits for a process before the pool may grow
SPARE_SECONDS = 0.25  # once every process has been busy this long, one is started for the next
RESTART_SECONDS = 1.0  # the wait after a process has failed to start
CORES = max(2, os.cpu_count() or 1)


class _Member:
    """A process of the pool, and its work."""

    def __init__(self, child: Child) -> None:
        self.child = child
        self.batch: deque[ActivityGuest] = deque()  # the first is running
        self.since = monotonic()  # when it was given its batch, or became idle
        self.memory_ceiling = 0
        self.has_run = False  # since it was last measured
        self.is_retired = False  # it takes no more work
        self.interrupted_at: float | None = None
        self.faults: dict[ActivityGuest, Trapped] = {}  # why the pool is stopping an attempt


class SinglePool:
    """Runs each attempt alone in a process, with up to `limit` processes."""

    def __init__(self, supervisor: Supervisor, limit: int) -> None:
        self._supervisor = supervisor
        self._limit = limit
        self._loop = asyncio.get_running_loop()
        self._members: set[_Member] = set()
        self._idle: list[_Member] = []  # the longest idle first
        self._waiting: dict[str, deque[ActivityGuest]] = {}  # by function, in the order of turns
        self._durations: dict[str, float] = {}  # a moving average for each function
        self._starting: set[asyncio.Task[None]] = set()
        self._no_start_before = 0.0
        self._dispatched_at = 0.0
        self._will_dispatch = False
        self._will_review = False
        self._has_warned = False
        supervisor.checks.append(self._check)

    def adopt(self, child: Child) -> None:
        member = _Member(child)
        child.on_message = lambda message: self._on_message(member, message)
        child.on_exit = lambda: self._on_exit(member)
        if not child.is_ending:
            self._members.add(member)
            self._idle.append(member)
            self._dispatch_soon()

    def submit(self, guest: ActivityGuest) -> None:
        guest.pool = self
        guest.since = monotonic()
        queue = self._waiting.get(guest.request.function)
        if queue is None:
            queue = self._waiting[guest.request.function] = deque()
        queue.append(guest)
        self._dispatch_soon()

    def cancel(self, guest: ActivityGuest) -> None:
        queue = self._waiting.get(guest.request.function)
        if queue is not None and guest in queue:
            queue.remove(guest)
            if not queue:
                del self._waiting[guest.request.function]
            return
        for member in self._members:
            if guest in member.batch:
                self._interrupt(member, guest)

    def evict(self, excess: int, is_urgent: bool) -> int:
        """End idle processes to free about `excess` bytes. The last one stays."""
        freed = 0
        idle_before = monotonic() - (0 if is_urgent else RESTART_SECONDS)
        while freed < excess and len(self._idle) > 1 and self._idle[0].since <= idle_before:
            freed += self._idle[0].child.size
            self._retire(self._idle[0])
        return freed

    def grow(self) -> None:
        """Start one more process."""
        task = asyncio.create_task(self._start_process())
        self._starting.add(task)
        task.add_done_callback(self._starting.discard)

    # Giving out work.

    def _dispatch_soon(self) -> None:
        """Wait for the end of this pass of the event loop, so that attempts can share a batch."""
        if not self._will_dispatch:
            self._will_dispatch = True
            self._loop.call_soon(self._dispatch)

    def _dispatch(self) -> None:
        self._will_dispatch = False
        now = monotonic()
        needs_review = False
        while self._waiting and self._idle:
            member = self._idle.pop()
            member.batch = self._next_batch()
            member.since = now
            member.batch[0].since = now
            member.memory_ceiling = self._supervisor.memory_ceiling(member.child)
            member.has_run = True
            member.child.send_batch([guest.request for guest in member.batch])
            self._dispatched_at = now
            needs_review = needs_review or len(member.batch) > 1
        if needs_review or self._waiting:
            self._review_later()

    def _next_batch(self) -> deque[ActivityGuest]:
        """Take attempts of the function whose turn it is."""
        function = next(iter(self._waiting))
        queue = self._waiting.pop(function)
        count = MAX_BATCH if self._is_quick(function) else 1
        if len(queue) <= count:
            return queue
        self._waiting[function] = queue
        return deque(queue.popleft() for _ in range(count))

    def _is_quick(self, function: str) -> bool:
        return self._durations.get(function, math.inf) < QUICK_SECONDS

    def _take_back(self, member: _Member) -> None:
        """Return to the queue the attempts of a batch that have not started."""
        if len(member.batch) > 1:
            for _ in range(member.child.take_back_tickets()):
                self._requeue(member.batch.pop())

    def _requeue(self, guest: ActivityGuest) -> None:
        if not guest.is_over:
            self._waiting.setdefault(guest.request.function, deque()).appendleft(guest)
            self._dispatch_soon()

    # Growing.

    def _review_later(self) -> None:
        if not self._will_review and not self._supervisor.is_closed:
            self._will_review = True
            self._loop.call_later(REVIEW_SECONDS, self._review)

    def _review(self) -> None:
        self._will_review = False
        now = monotonic()
        for member in self._members:
            if len(member.batch) > 1 and now - member.since < REVIEW_SECONDS:
                self._review_later()
            else:
                self._take_back(member)
        if self._waiting:
            self._review_later()
            self._grow_if_needed(now)

    def _grow_if_needed(self, now: float) -> None:
        active = [member for member in self._members if not member.is_retired]
        starting = len(self._starting)
        # More at once would only delay the first of them.
        most_starting = min(max(CORES, len(active)), 4 * CORES, self._limit - len(active))
        if self._idle or starting >= most_starting or now < self._no_start_before:
            return
        wanted = min(self._shortfall(active, now), most_starting)
        for _ in range(wanted - starting):
            if (active or self._starting) and not self._supervisor.has_room():
                self._warn_of_budget()
                return
            self.grow()

    def _shortfall(self, active: list[_Member], now: float) -> int:
        """How many more processes the waiting attempts could use."""
        if not active:
            return 1
        waited = now - min(queue[0].since for queue in self._waiting.values())
        if waited < PATIENCE_SECONDS:
            return 0
        if not all(self._is_occupied(member, now) for member in active):
            return 0
        if sum(member.child.is_computing() for member in active) < CORES:
            return sum(map(len, self._waiting.values()))
        # Every core is in use, so another process helps only attempts that are shut out.
        return 1 if now - self._dispatched_at > SPARE_SECONDS else 0

    def _is_occupied(self, member: _Member, now: float) -> bool:
        """Whether a slow attempt occupies a process."""
        running = member.batch[0]
        is_overdue = now - running.since > PATIENCE_SECONDS
        return is_overdue or not self._is_quick(running.request.function)

    def _warn_of_budget(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "Attempts are waiting, as the memory budget has no room for another process. "
                "Raise --memory-budget, or lower --concurrency"
            )

    async def _start_process(self) -> None:
        try:
            self.adopt(await self._supervisor.start("single"))
        except (AppFailed, OSError) as error:
            self._no_start_before = monotonic() + RESTART_SECONDS
            if self._supervisor.is_closed:
                return
            log.error("A process of the app did not start", cause=str(error))
            if all(member.is_retired for member in self._members):
                self._hand_back(str(error))

    def _hand_back(self, cause: str) -> None:
        """Leave the waiting attempts to other workers."""
        for queue in self._waiting.values():
            for guest in queue:
                guest.end(NoProcess(cause))
        self._waiting.clear()

    # Messages from the processes.

    def _on_message(self, member: _Member, message: wire.ToWorker) -> None:
        if type(message) is wire.Ended:
            self._on_ended(member, message)
        elif type(message) is wire.Notice and member.batch:
            guest = member.batch[0]
            if guest.request.number == message.number:  # a thread may outlive its attempt
                guest.notify(message.op, message.body)

    def _on_ended(self, member: _Member, ended: wire.Ended) -> None:
        guest = member.batch.popleft()
        if ended.ending.kind == "interrupted" and (fault := member.faults.get(guest)):
            guest.end(Trapped(fault.reason, fault.timed_out, ended.ending.traceback))
        else:
            guest.end(to_result(ended.ending))
        self._note_duration(guest.request.function, ended.seconds)
        if ended.ending.kind == "interrupted":
            member.is_retired = True
        if member.batch:
            member.batch[0].since = monotonic()
        elif member.is_retired:
            member.child.exit()
        else:
            member.since = monotonic()
            self._idle.append(member)
            if self._waiting:
                self._dispatch_soon()

    def _note_duration(self, function: str, seconds: float) -> None:
        sample = min(seconds, MAX_SAMPLE_SECONDS)
        average = self._durations.get(function, sample)
        self._durations[function] = average + (sample - average) * SAMPLE_WEIGHT

    def _on_exit(self, member: _Member) -> None:
        child = member.child
        self._members.discard(member)
        if member in self._idle:
            self._idle.remove(member)
        while len(member.batch) > 1:
            self._requeue(member.batch.pop())
        if not member.batch:
            return
        guest = member.batch.pop()
        if member.faults and guest not in member.faults:  # it was killed for the attempt before
            self._requeue(guest)
        else:
            fault = member.faults.get(guest) or Trapped(f"Its process {child.exit_reason}.")
            guest.end(Trapped(fault.reason, fault.timed_out, child.last_stack))

    # Stopping attempts and processes.

    def _check(self, now: float) -> None:
        for member in list(self._members):
            if member.child.is_ending:
                continue
            if member.batch or member.has_run:
                member.has_run = False
                member.child.measure()
            if member.child.size > self._supervisor.max_memory:
                self._retire(member)
            if member.batch:
                self._check_attempt(member, now)
        if len(self._idle) > 1 and now - self._idle[0].since > IDLE_SECONDS:
            self._retire(self._idle[0])
        if self._members and not self._idle and not self._starting:
            self._start_spare(now)

    def _check_attempt(self, member: _Member, now: float) -> None:
        guest = member.batch[0]
        if member.child.size > member.memory_ceiling:
            self._retire(member)
            member.faults[guest] = Trapped(self._supervisor.memory_fault())
            member.child.kill_with_stack()
        elif member.interrupted_at is not None:
            if now - member.interrupted_at > GRACE_SECONDS:
                member.child.kill_with_stack()
        elif now - guest.since > guest.seconds and self._interrupt(member, guest):
            member.faults[guest] = timed_out(guest.seconds)

    def _start_spare(self, now: float) -> None:
        """Have a process ready, so that the next attempt need not wait for the app to import."""
        active = sum(not member.is_retired for member in self._members)
        is_needed = now - self._dispatched_at > SPARE_SECONDS and active < self._limit
        if is_needed and now >= self._no_start_before and self._supervisor.has_room():
            self.grow()

    def _interrupt(self, member: _Member, guest: ActivityGuest) -> bool:
        """Stop an attempt that was sent to a process. Returns whether it was running."""
        self._take_back(member)
        # One that is not the last was taken back, or has ended and its message is on the way.
        if member.batch[-1] is not guest or member.interrupted_at is not None:
            return False
        # The exception can come at any line, and may leave the process in any state.
        member.is_retired = True
        member.interrupted_at = monotonic()
        member.child.send(wire.Stop(guest.request.number, timed_out=not guest.is_over))
        member.child.signal(wire.INTERRUPT_SIGNAL)
        return True

    def _retire(self, member: _Member) -> None:
        """Give a process no more work, and have it exit when it has none."""
        member.is_retired = True
        self._take_back(member)
        if member in self._idle:
            self._idle.remove(member)
            member.child.exit()
