"""A workflow's join sets: their ids, their members and the responses that have arrived."""

from collections import deque
from collections.abc import Iterator

from msgspec import Raw

from journal.model.events import Delayed, Kind, Submitted
from stele_core import ids

_NO_MEMBERS = frozenset[str]()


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

    def next_child(self) -> str:
        return ids.child_member(self.id, self.children + 1)

    def next_delay(self) -> str:
        return ids.delay_member(self.id, self.delays + 1)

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


class JoinSets:
    """All the join sets of one workflow, and every response that it has received.

    A set is named ("n:"), unnamed ("g:"), or one-off ("o:"). A one-off set holds the only member of
    a direct call or a sleep.
    """

    def __init__(self, deferred: set[str]) -> None:
        self._deferred = deferred
        self.open: dict[str, JoinSet] = {}  # oldest first
        self.outcomes: dict[str, Raw] = {}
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

    def deliver(self, member: str, outcome: Raw) -> bool:
        """Takes a member's response. Returns False if it had already been delivered."""
        if member in self.outcomes:
            return False
        self.outcomes[member] = outcome
        if member in self._deferred:
            return True
        id = ids.set_of(member)
        if join_set := self.open.get(id):
            join_set.pending.pop(member, None)
            join_set.arrived.append(member)
        elif ids.is_numbered(id) or ids.is_named(id):
            self._early.setdefault(id, deque()).append(member)
        return True
