"""Writes a workflow's history, running ahead of the commits but never far."""

import asyncio
from collections.abc import Iterable

from journal.model.events import Closing, CommandEvent, DropsLogged, Event, Finished, to_text
from journal.model.transitions import Append, AppendVerdict, CodeVersion, Effect, Lease
from journal.read.queries import History
from journal.shard import Shard
from workers.hosts.execution_log import ExecutionLog
from workers.replay.history_cursor import Output

MAX_ITEMS = 128  # in one append; at most two appends of this size are ever uncommitted
MAX_BYTES = 1 << 20


class LeaseLost(Exception):
    pass


class HistoryWriter:
    def __init__(
        self, shard: Shard, lease: Lease, history: History, execution_log: ExecutionLog
    ) -> None:
        self._shard, self._lease, self.execution_log = shard, lease, execution_log
        self.length = self.position = len(history.events)  # the second, of what has been sent
        self.size = history.size
        self.known = len(history.responses)
        self.code_version: CodeVersion | None = None
        self._events: list[str] = []
        self._effects: list[Effect] = []
        self._logs: list[str] = []
        self._backlog: Iterable[Output] = ()
        self._items = self._bytes = 0  # since we last waited for a commit
        self._in_flight: asyncio.Future[AppendVerdict] | None = None
        self._waits_on: str | None = None
        self._dropped = _unmentioned_drops(history.events)

    @property
    def has_unsent(self) -> bool:
        return bool(self._events or self._effects)

    def add(self, output: Iterable[Output]) -> bool:
        """Returns whether it has run too far ahead. If so, await `catch_up` before all else."""
        for event, effect in (rest := iter(output)):
            if event is not None:
                if self.execution_log.lines or self.execution_log.dropped or self._dropped:
                    self._attach_log(event)
                self._events.append(text := to_text(event))
                self.length += 1
                self.size += len(text)
                self._bytes += len(text)
            if effect is not None:
                self._effects.append(effect)
            self._items += 1
            if self._items >= MAX_ITEMS or self._bytes >= MAX_BYTES:
                self._backlog = rest
                return True
        return False

    async def catch_up(self) -> None:
        is_ahead = True
        while is_ahead:
            self._items = self._bytes = 0
            earlier, self._in_flight = self._in_flight, self._shard.send(self._take(None))
            if earlier is not None and await earlier == "lease_lost":
                raise LeaseLost
            is_ahead = self.add(self._backlog)

    async def write(self, output: Iterable[Output]) -> None:
        if self.add(output):
            await self.catch_up()

    def send(self, waits_on: str | None = None) -> None:
        waits_anew = waits_on and waits_on != self._waits_on
        if self._events or self._effects or self.code_version or waits_anew:
            self._shard.post(self._take(waits_on))

    async def commit(self) -> None:
        if await self._shard.send(self._take(None)) == "lease_lost":
            raise LeaseLost

    def log_drops(self) -> None:
        """Before leaving the worker: say in the log how many lines the events so far dropped."""
        if self._dropped:
            self._logs.append(self.execution_log.notice(self._dropped))
            self._dropped = 0
            self._events.append(to_text(DropsLogged()))
            self.length += 1

    def last_lines(self) -> list[str] | None:
        """The rest of the log of a workflow whose code has ended."""
        self.execution_log.dropped += self._dropped
        self._dropped = 0
        return self.execution_log.take(last=True)

    def _attach_log(self, event: Event) -> None:
        """Store lines, and the count of dropped ones, with the event that follows them.

        Replay is silent up to its last event, so each line is stored or counted exactly once.
        """
        if isinstance(event, Closing):
            self._logs += self.last_lines() or ()
        elif isinstance(event, CommandEvent):
            self._logs += self.execution_log.take() or ()
            event.dropped = self.execution_log.dropped
            self._dropped += event.dropped
            self.execution_log.dropped = 0

    def _take(self, waits_on: str | None) -> Append:
        step = Append(
            id=self._lease.id,
            token=self._lease.token,
            position=self.position,
            known=self.known,
            events=self._events or None,
            effects=self._effects or None,
            logs=self._logs or None,
            waits_on=waits_on,
            code_version=self.code_version,
        )
        self.position += len(self._events)
        self._events, self._effects, self._logs = [], [], []
        self.code_version, self._waits_on = None, waits_on
        return step


def _unmentioned_drops(events: list[Event]) -> int:
    """How many dropped lines the log does not mention yet, as a holder lost its lease."""
    dropped = 0
    for event in reversed(events):
        if type(event) in (DropsLogged, Closing, Finished):
            break
        if isinstance(event, CommandEvent):
            dropped += event.dropped
    return dropped
