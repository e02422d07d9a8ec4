"""The process in which `async def` activities share one event loop."""

import asyncio
from time import monotonic

import msgspec

from sandbox.guest import Trapped
from sandbox.process.child import GRACE_SECONDS, AppFailed, Child
from sandbox.process.guests import ActivityGuest, ActivityPool, NoProcess, timed_out, to_result
from sandbox.process.supervisor import Supervisor
from stele_core.apps import wire
from stele_core.logs import log

PING_SECONDS = 0.25
BLOCKED_SECONDS = 10.0  # how long one attempt may block the loop while others need it


class _Member:
    """A shared process, and its attempts."""

    def __init__(self, child: Child) -> None:
        self.child = child
        self.guests: dict[int, ActivityGuest] = {}
        self.stopped_at: dict[int, float] = {}  # the attempts that it was asked to cancel
        self.heard_at = monotonic()
        self.pinged_at: float | None = None  # while a ping is unanswered
        self.memory_ceiling = 0
        self.has_run = False  # since it was last measured
        self.is_stuck = False  # it is being killed for blocking, or for ignoring a cancel
        self.is_too_large = False  # it is being killed for its size


class SharedPool:
    """Runs attempts in one process. A process that is being replaced finishes beside it."""

    def __init__(self, supervisor: Supervisor, apart: ActivityPool) -> None:
        """`apart` runs the attempts that may have broken a shared process."""
        self._supervisor = supervisor
        self._apart = apart
        self._members: set[_Member] = set()
        self._current: _Member | None = None
        self._waiting: list[ActivityGuest] = []  # while there is no current process
        self._starting: asyncio.Task[None] | None = None
        supervisor.checks.append(self._check)

    def adopt(self, child: Child) -> None:
        member = _Member(child)
        child.on_message = lambda message: self._on_message(member, message)
        child.on_exit = lambda: self._on_exit(member)
        if not child.is_ending:
            self._members.add(member)
            self._current = member

    def submit(self, guest: ActivityGuest) -> None:
        member = self._current
        if self._supervisor.is_suspect(guest.request.execution_id):
            self._apart.submit(guest)
        elif member is None or member.child.is_ending:
            self._waiting.append(guest)
            self.grow()
        else:
            guest.since = monotonic()
            member.guests[guest.request.number] = guest
            member.memory_ceiling = self._supervisor.memory_ceiling(member.child)
            member.has_run = True
            member.child.send(guest.request)

    def cancel(self, guest: ActivityGuest) -> None:
        for member in self._members:
            if guest.request.number in member.guests:
                self._stop(member, guest.request.number, is_overdue=False)

    def grow(self) -> None:
        """Start a process, unless one is starting."""
        if self._starting is None and not self._supervisor.is_closed:
            self._starting = asyncio.create_task(self._start_process())

    async def _start_process(self) -> None:
        try:
            self.adopt(await self._supervisor.start("shared"))
        except (AppFailed, OSError) as error:
            if not self._supervisor.is_closed:
                log.error("A process of the app did not start", cause=str(error))
            for guest in self._waiting:
                guest.end(NoProcess(str(error)))
        self._starting = None
        waiting = self._waiting
        self._waiting = []
        for guest in waiting:
            if not guest.is_over:
                self.submit(guest)

    def _on_message(self, member: _Member, message: wire.ToWorker) -> None:
        if type(message) is wire.Ended:
            guest = member.guests.pop(message.number)
            member.stopped_at.pop(message.number, None)
            if message.ending.kind == "interrupted":
                guest.end(timed_out(guest.seconds, message.ending.traceback))
            else:
                guest.end(to_result(message.ending))
        elif type(message) is wire.Notice and message.number in member.guests:
            member.guests[message.number].notify(message.op, message.body)
        elif type(message) is wire.Pong:
            member.pinged_at = None
            member.heard_at = monotonic()

    def _stop(self, member: _Member, number: int, is_overdue: bool) -> None:
        if number not in member.stopped_at:
            member.stopped_at[number] = monotonic()
            member.child.send(wire.Stop(number, is_overdue))

    def _check(self, now: float) -> None:
        for member in self._members:
            if member.child.is_ending:
                continue
            if member.guests or member.has_run:
                member.has_run = False
                member.child.measure()
            if member is self._current and member.child.size > self._supervisor.max_memory:
                self._current = None
            if member.guests:
                self._check_attempts(member, now)
            elif member is not self._current:
                member.child.exit()

    def _check_attempts(self, member: _Member, now: float) -> None:
        for number, guest in member.guests.items():
            if now - guest.since > guest.seconds:
                self._stop(member, number, is_overdue=True)
        if member.pinged_at is None and now - member.heard_at > PING_SECONDS:
            member.pinged_at = now
            member.child.send(wire.Ping())

        blocked_for = 0.0 if member.pinged_at is None else now - member.pinged_at
        holds_up_others = blocked_for > BLOCKED_SECONDS and len(member.guests) > 1
        ignores_stop = now - min(member.stopped_at.values(), default=now) > GRACE_SECONDS
        if member.child.size > member.memory_ceiling:
            member.is_too_large = True
            member.child.kill_with_stack()
        elif holds_up_others or ignores_stop:
            member.is_stuck = True
            if blocked_for > PING_SECONDS:
                member.child.signal(wire.INTERRUPT_SIGNAL)
            else:
                member.pinged_at = None
            member.child.kill_with_stack()

    def _on_exit(self, member: _Member) -> None:
        self._members.discard(member)
        if member is self._current:
            self._current = None
        culprits = self._find_culprits(member)
        for number, guest in member.guests.items():
            is_culprit = culprits is not None and number in culprits
            if is_culprit or culprits is None:
                self._supervisor.suspect(guest.request.execution_id)
            if is_culprit and (fault := self._fault_of(member, guest)):
                guest.end(fault)
            elif not guest.is_over:
                self._run_again(member, guest, is_culprit)

    def _find_culprits(self, member: _Member) -> set[int] | None:
        """The attempts that broke a process, or None if any of them may have."""
        if len(member.guests) == 1:
            return set(member.guests)
        if not member.is_stuck:
            return None
        if member.pinged_at is None:  # the loop ran, so they had their chance to stop
            asked_by = monotonic() - GRACE_SECONDS
            return {number for number, at in member.stopped_at.items() if at < asked_by}
        blocker, _ = member.child.status.read()
        return {blocker} if blocker in member.guests else None

    def _fault_of(self, member: _Member, guest: ActivityGuest) -> Trapped | None:
        """How a culprit's attempt ends, or None if it still has time to finish elsewhere."""
        child = member.child
        if member.is_too_large:
            return Trapped(self._supervisor.memory_fault(), stack=child.last_stack)
        if not member.is_stuck:
            return Trapped(f"Its process {child.exit_reason}.", stack=child.last_stack)
        if guest.request.number in member.stopped_at:
            return timed_out(guest.seconds, child.last_stack)
        return None

    def _run_again(self, member: _Member, guest: ActivityGuest, is_culprit: bool) -> None:
        if is_culprit:
            cause = "It blocked the event loop that it shared with other attempts"
        elif member.is_stuck:
            cause = "Its process was replaced, as an attempt in it blocked or would not stop"
        elif member.is_too_large:
            cause = "The process that it shared with other attempts grew past --max-memory"
        else:
            cause = f"The process that it shared with other attempts {member.child.exit_reason}"
        line = f"{cause}. It starts again, and that uses no attempt."
        guest.notify("log", msgspec.json.encode(["warn", line]))
        guest.notify("start_over", b"null")
        self.submit(guest)
