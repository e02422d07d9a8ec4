"""A workflow's join sets: their ids, their members and the responses that have arrived."""

import heapq
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator

from msgspec import Raw

from journal.model.events import Delayed, Kind, Submitted
from stele_core import ids

_NO_MEMBERS = frozenset[str]()
_NOTHING = "a cancellation"  # what a workflow with nothing outstanding waits on


class JoinSet:
    """A group of children and delays, whose responses the code takes in order of arrival."""

    __slots__ = (
        "arrived",
        "children",
        "deferred",
        "delays",
        "id",
        "outrun",
        "outrun_at",
        "pending",
        "unconsumed",
    )

    def __init__(self, id: str) -> None:
        self.id = id
        self.children = 0  # how many it has had
        self.delays = 0
        # Members, oldest first, each with a child's kind or the time when a delay is due.
        self.unconsumed: dict[str, Kind | int] = {}  # those that the code has not joined
        self.pending: dict[str, Kind | int] = {}  # those with no response yet
        self.arrived: deque[str] = deque()  # members, in the order of their responses
        # After a retry: failed children that are reopened only if the code waits for them, and
        # those of them that a timer of the set has beaten.
        self.deferred: dict[str, Kind] = {}
        self.outrun: frozenset[str] = _NO_MEMBERS
        self.outrun_at = -1  # the cursor's progress when that timer was taken

    @property
    def waits_on(self) -> str:
        """The name under which a wait for this set is stored, and by which Redis ends it."""
        return self.id

    @property
    def may_be_quiet(self) -> bool:
        """A quick test that `is_quiet_until` can be true."""
        return self.delays > 0

    def next_child(self, run_label: str) -> str:
        return ids.child_member(self.id, self.children + 1, run_label)

    def next_delay(self, run_label: str) -> str:
        return ids.delay_member(self.id, self.delays + 1, run_label)

    def oldest_ready(self) -> str | None:
        """Returns the first member to have responded, of those that the code has not joined."""
        while self.arrived and self.arrived[0] not in self.unconsumed:
            self.arrived.popleft()
        return self.arrived[0] if self.arrived else None

    def order_of_stopping(self) -> list[str]:
        """Returns the unfinished members in the order to cancel: newest first, workflows last."""
        newest_first = list(self.pending)[::-1]
        return sorted(newest_first, key=lambda member: self.pending[member] == "workflow")

    def open_steps(self) -> Iterator[str]:
        """The unfinished members that run code: all but stubs and delays."""
        for member, kind_or_due in self.pending.items():
            if isinstance(kind_or_due, str) and kind_or_due != "stub":
                yield member

    def is_quiet_until(self, time: int) -> bool:
        """Returns whether the set waits only for delays, of which none is due by `time`."""
        for due in self.pending.values():
            if isinstance(due, str) or due <= time:
                return False
        return bool(self.pending)


class TurnSteps(JoinSet):
    """The one-off members that a workflow has started in turns, which it waits for as one set."""

    __slots__ = ("_dues", "_open_children", "is_ordered", "ready", "receives")

    def __init__(self) -> None:
        super().__init__(ids.ANY_SET)
        # The members with a response that the code has not had. A plain dict is slow to find its
        # first key after many have been removed.
        self.ready = OrderedDict[str, None]()
        self.is_ordered = True  # whether `ready` is in the order of those responses
        self._open_children = 0
        self.receives: set[str] = set()  # those of its unanswered members that wait for a message
        self._dues: list[tuple[int, str]] = []  # a heap, which may have timers that have ended

    @property
    def waits_on(self) -> str:
        if len(self.pending) > 1:
            return self.id
        return ids.set_of(next(iter(self.pending))) if self.pending else _NOTHING

    @property
    def may_be_quiet(self) -> bool:
        return not self._open_children

    def is_quiet_until(self, time: int) -> bool:
        while self._dues and self._dues[0][1] not in self.pending:
            heapq.heappop(self._dues)
        return not self._open_children and not (self._dues and self._dues[0][0] <= time)

    def expect(self, member: str, kind_or_due: Kind | int) -> None:
        """Adds a member that has no response yet."""
        self.pending[member] = kind_or_due
        if isinstance(kind_or_due, int):
            heapq.heappush(self._dues, (kind_or_due, member))
        else:
            self._open_children += 1

    def receive(self, member: str) -> None:
        """Notes that a pending member has responded."""
        if not isinstance(self.pending.pop(member), int):
            self._open_children -= 1
        self.ready[member] = None

    def withdraw(self, member: str) -> None:
        """Notes that the code has cancelled a member, which a retry then never runs again."""
        self.unconsumed.pop(member, None)
        if isinstance(self.pending.get(member), int):
            heapq.heappush(self._dues, (0, member))  # its response is about to come
        if self.deferred.pop(member, None):
            self.ready[member] = None

    def consume(self, member: str) -> None:
        """Notes that the code has been given a member's response."""
        self.unconsumed.pop(member, None)
        self.ready.pop(member, None)
        self.receives.discard(member)
        self.deferred.pop(member, None)

    def release_deferred(self) -> None:
        """Lets the code have the old responses of the children that do not run again."""
        self.ready.update(dict.fromkeys(self.deferred))
        self.deferred.clear()


class JoinSets:
    """All the join sets of one workflow, and every response that it has received.

    A set is named ("n:"), unnamed ("g:"), or one-off ("o:"). A one-off set holds the only member of
    a direct call or a sleep.
    """

    def __init__(self, deferred: set[str], run_label: str = "") -> None:
        self.run_label = run_label  # what each member ends in
        self._deferred = deferred
        self.open: dict[str, JoinSet] = {}  # oldest first
        self.outcomes: dict[str, Raw] = {}
        self.stacks: dict[str, str] = {}  # of the children that failed with one
        self.steps: TurnSteps | None = None
        self._early: dict[str, deque[str]] = {}  # arrivals for sets that replay has yet to reach
        self._used: set[str] = set()
        self._unnamed = 0
        self._one_offs = 0

    def next_unnamed(self) -> str:
        return ids.numbered_set(self._unnamed + 1)

    def next_one_off(self, label: str) -> str:
        return ids.one_off_set(self._one_offs + 1, label)

    def skip_one_off(self) -> None:
        """Uses up a one-off number, as a recorded reading of the clock does."""
        self._one_offs += 1

    def was_used(self, id: str) -> bool:
        return id in self._used

    def create(self, id: str) -> JoinSet:
        join_set = JoinSet(id)
        self.open[id] = join_set
        if ids.is_one_off(id):
            self._one_offs += 1
        else:
            self._unnamed += ids.is_numbered(id)
            self._used.add(id)
        if id in self._early:
            join_set.arrived = self._early.pop(id)
        return join_set

    def add(self, member: str, kind_or_due: Kind | int) -> None:
        """Add a child or a delay. A one-off set begins with its member."""
        id = ids.set_of(member)
        join_set = self.open.get(id) or self.create(id)
        if isinstance(kind_or_due, int):
            join_set.delays += 1
        else:
            join_set.children += 1
        join_set.unconsumed[member] = kind_or_due
        if member not in self.outcomes:
            join_set.pending[member] = kind_or_due
        elif member in self._deferred and not isinstance(kind_or_due, int):
            join_set.deferred[member] = kind_or_due

    def add_started(self, event: Submitted | Delayed) -> None:
        """Adds the child or the delay that an event started."""
        self.add(event.member, event.due if isinstance(event, Delayed) else event.kind)

    def resume(self, join_set: JoinSet) -> list[str]:
        """Returns the deferred children that must run again, now that the code waits on their set.

        A child that lost a race with a timer stays as it ended, unless the code has set another
        timer and can be waiting for no other step. The code gets that child's old response once
        nothing else is open.
        """
        has_timer = any(isinstance(kind_or_due, int) for kind_or_due in join_set.pending.values())
        is_awaited = has_timer and not any(join_set.open_steps())
        wanted = [
            member
            for member, kind in join_set.deferred.items()
            if is_awaited or kind == "stub" or member not in join_set.outrun
        ]
        for member in wanted:
            del self.outcomes[member]
            self._deferred.remove(member)
            join_set.pending[member] = join_set.deferred.pop(member)
        if not join_set.pending:
            join_set.arrived.extend(join_set.deferred)
        return wanted

    def add_one_off(self, id: str, member: str, kind_or_due: Kind | int) -> JoinSet | None:
        """Opens a one-off set for a member. Returns None if its response is already here."""
        self._one_offs += 1
        if member in self.outcomes:
            return None
        join_set = JoinSet(id)
        self.open[id] = join_set
        join_set.pending[member] = kind_or_due
        join_set.delays = int(isinstance(kind_or_due, int))
        return join_set

    def turn_steps(self) -> TurnSteps:
        if self.steps is None:
            self.steps = TurnSteps()
        return self.steps

    def add_turn_step(self, member: str, kind_or_due: Kind | int) -> None:
        """Adds a child or a delay that a turn started."""
        self._one_offs += 1
        steps = self.turn_steps()
        steps.unconsumed[member] = kind_or_due
        if member in self._deferred and not isinstance(kind_or_due, int):
            steps.deferred[member] = kind_or_due
        else:
            self._await_in_turns(member, kind_or_due)

    def add_receive(self, member: str) -> None:
        """Adds a wait for a message. It may end at any time, so it counts as a due delay."""
        self.add_turn_step(member, 0)
        self.turn_steps().receives.add(member)

    def add_turn_effect(self, member: str) -> None:
        """Adds an effect that a turn asked for. It is waited for as a step is."""
        self._await_in_turns(member, "activity")

    def reopen_turn_step(self, member: str) -> None:
        """Takes back a deferred child's response, as the child is to run again."""
        steps = self.turn_steps()
        del self.outcomes[member]
        self.stacks.pop(member, None)
        self._deferred.remove(member)
        steps.expect(member, steps.deferred.pop(member))

    def ready_turn_steps(self) -> Iterable[str]:
        """Returns the turns' members whose responses the code has not had, oldest first."""
        steps = self.turn_steps()
        if not steps.is_ordered and len(steps.ready) > 1:
            ready = (member for member in self.outcomes if member in steps.ready)
            steps.ready = OrderedDict.fromkeys(ready)
        steps.is_ordered = True
        return steps.ready

    def _await_in_turns(self, member: str, kind_or_due: Kind | int) -> None:
        steps = self.turn_steps()
        if member in self.outcomes:  # replay meets these in the order of their starts
            steps.ready[member] = None
            steps.is_ordered = False
        else:
            steps.expect(member, kind_or_due)

    def deliver(self, member: str, outcome: Raw, stack: str = "") -> bool:
        """Takes a member's response. Returns False if it had already been delivered."""
        if member in self.outcomes:
            return False
        self.outcomes[member] = outcome
        if stack:
            self.stacks[member] = stack
        if member in self._deferred:
            return True
        if self.steps is not None and member in self.steps.pending:
            self.steps.receive(member)
            return True
        id = ids.set_of(member)
        if join_set := self.open.get(id):
            join_set.pending.pop(member, None)
            join_set.arrived.append(member)
        elif ids.is_numbered(id) or ids.is_named(id):
            self._early.setdefault(id, deque()).append(member)
        return True
