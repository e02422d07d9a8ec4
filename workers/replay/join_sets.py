"""A workflow's join sets: their ids, their members and the responses that have arrived."""

from collections import deque
from collections.abc import Iterator

from msgspec import Raw

from journal.model.events import Kind
from stele_core import ids

_NOBODY = frozenset[str]()


class JoinSet:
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
        self.children = self.delays = 0
        # Members, oldest first, each with a child's kind or the time when a delay is due.
        self.unconsumed: dict[str, Kind | int] = {}  # those that the code has not joined
        self.pending: dict[str, Kind | int] = {}  # those with no response yet
        self.arrived: deque[str] = deque()
        # After a retry: failed children that are reopened only if the code waits for them, and
        # those of them that a timer of the set has beaten.
        self.deferred: dict[str, Kind] = {}
        self.outrun: frozenset[str] = _NOBODY
        self.outrun_at = -1  # the record's progress when that timer was taken

    def next_child(self) -> str:
        return ids.child_member(self.id, self.children + 1)

    def next_delay(self) -> str:
        return ids.delay_member(self.id, self.delays + 1)

    def oldest_ready(self) -> str | None:
        while self.arrived and self.arrived[0] not in self.unconsumed:
            self.arrived.popleft()
        return self.arrived[0] if self.arrived else None

    def order_of_stopping(self) -> list[str]:
        """Activities, stubs and delays, newest first; then workflows."""
        newest_first = list(self.pending)[::-1]
        return sorted(newest_first, key=lambda member: self.pending[member] == "workflow")

    def open_steps(self) -> Iterator[str]:
        """The unfinished members that run code: all but stubs and delays."""
        for member, what in self.pending.items():
            if isinstance(what, str) and what != "stub":
                yield member

    def is_quiet_until(self, time: int) -> bool:
        for due in self.pending.values():
            if isinstance(due, str) or due <= time:
                return False
        return bool(self.pending)


class JoinSets:
    def __init__(self, deferred: set[str]) -> None:
        self._deferred = deferred
        self.open: dict[str, JoinSet] = {}  # oldest first
        self.outcomes: dict[str, Raw] = {}
        self._early: dict[str, deque[str]] = {}  # arrivals for sets that replay has yet to reach
        self._used: set[str] = set()
        self._unnamed = self._one_offs = 0

    def next_unnamed(self) -> str:
        return ids.numbered_set(self._unnamed + 1)

    def next_one_off(self, label: str) -> str:
        return ids.one_off_set(self._one_offs + 1, label)

    def skip_one_off(self) -> None:
        self._one_offs += 1

    def was_used(self, id: str) -> bool:
        return id in self._used

    def create(self, id: str) -> JoinSet:
        join_set = self.open[id] = JoinSet(id)
        if ids.is_one_off(id):
            self._one_offs += 1
        else:
            self._unnamed += ids.is_numbered(id)
            self._used.add(id)
        if id in self._early:
            join_set.arrived = self._early.pop(id)
        return join_set

    def add(self, member: str, what: Kind | int) -> None:
        """Add a child or a delay. A one-off set begins with its member."""
        id = ids.set_of(member)
        join_set = self.open.get(id) or self.create(id)
        if isinstance(what, int):
            join_set.delays += 1
        else:
            join_set.children += 1
        join_set.unconsumed[member] = what
        if member not in self.outcomes:
            join_set.pending[member] = what
        elif member in self._deferred and not isinstance(what, int):
            join_set.deferred[member] = what

    def resume(self, join_set: JoinSet) -> list[str]:
        """The code waits on a set with deferred children. Returns those that are to run again.

        A child that lost to a timer stays as it ended, unless the code has set another timer and
        can be waiting for no other step. It is given the old response once nothing else is open.
        """
        has_timer = any(isinstance(what, int) for what in join_set.pending.values())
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

    def add_one_off(self, id: str, member: str, what: Kind | int) -> JoinSet | None:
        """Returns no set if the member's response is already here."""
        self._one_offs += 1
        if member in self.outcomes:
            return None
        join_set = self.open[id] = JoinSet(id)
        join_set.pending[member], join_set.delays = what, isinstance(what, int)
        return join_set

    def deliver(self, member: str, outcome: Raw) -> bool:
        """Returns whether it is news."""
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
