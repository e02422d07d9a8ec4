"""Long polls for external tasks. One loop serves them all, so a poll that waits costs nothing."""

import asyncio
import contextlib
from collections.abc import Mapping
from itertools import islice

from broker.executions.external_tasks import ExternalTasks, function_name
from journal.journal import Journal
from journal.model.transitions import LockedTask
from journal.redis.notifications import Notification
from stele_core.errors import SteleError

PULSE_SECONDS = 2.0  # a signal may be lost
LOOK_SECONDS = 3.0  # that a poll gives Redis, however short its own timeout
GROUP_SECONDS = 0.5
FEW_WISHES = 4
MAX_LOOKS = 128  # at once, for polls that want the same

Subscriptions = Mapping[str, frozenset[str]]  # topic -> the workflows wanted, or none for all
_Wish = frozenset[tuple[str, frozenset[str]]]  # the same, by function


class LongPoll:
    def __init__(self, worker: str, subscriptions: Subscriptions, most: int, lock_ms: int) -> None:
        self.worker, self.subscriptions = worker, subscriptions
        self.most, self.lock_ms = most, lock_ms
        self.wish: _Wish = frozenset((function_name(t), of) for t, of in subscriptions.items())
        self.tasks: asyncio.Future[list[LockedTask]] = asyncio.get_running_loop().create_future()

    def end(self, tasks: list[LockedTask]) -> bool:
        """Returns whether its client was still there to be told."""
        if waited := not self.tasks.done():
            self.tasks.set_result(tasks)
        return waited


class LongPolls:
    def __init__(self, journal: Journal, external: ExternalTasks) -> None:
        self._read, self._external = journal.read, external
        self._waiting: dict[_Wish, dict[LongPoll, None]] = {}  # oldest first
        self._open: set[LongPoll] = set()
        self._first_looks: set[asyncio.Task[None]] = set()
        self._news = asyncio.Event()
        self._signals = 0
        self._closed = False
        for shard in journal.shards:
            shard.notifications.listeners.append(self._hear)

    def __len__(self) -> int:
        """How many have found nothing, and wait."""
        return sum(map(len, self._waiting.values()))

    async def wait(self, poll: LongPoll, seconds: float) -> list[LockedTask]:
        """Tasks as soon as there are any, or none after `seconds`."""
        if self._closed:
            return []
        loop = asyncio.get_running_loop()
        deadline, patience = loop.time() + seconds, seconds
        if poll.most and seconds >= LOOK_SECONDS and poll.wish in self._waiting:
            self._waiting[poll.wish][poll] = None  # those ahead of it have looked already
        elif poll.most and poll.wish:
            patience = max(seconds, LOOK_SECONDS)
            # In a task of its own, which outlives a poller that vanishes and frees what it took.
            self._first_looks.add(look := asyncio.create_task(self._look_first(poll, deadline)))
            look.add_done_callback(self._first_looks.discard)
        self._open.add(poll)
        if seconds > LOOK_SECONDS:  # long polls end in groups, as waking costs more than answering
            patience += -deadline % GROUP_SECONDS
        alarm = loop.call_later(patience, poll.end, [])
        try:
            return await poll.tasks
        except asyncio.CancelledError:
            if not poll.tasks.cancelled() and not poll.tasks.exception():
                self.release(poll.tasks.result())
            raise
        finally:
            alarm.cancel()
            self._leave(poll)

    def release(self, tasks: list[LockedTask]) -> None:
        for task in tasks:
            self._external.release(task)

    async def close(self) -> None:
        """Answer every poll now, and free whatever is being fetched for them."""
        self._closed = True
        for poll in self._open:
            poll.end([])
        if self._first_looks:
            await asyncio.wait(self._first_looks, timeout=LOOK_SECONDS)

    async def run(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(PULSE_SECONDS):
                    await self._news.wait()
            signalled = self._news.is_set()
            self._news.clear()
            await self.hand_out(signalled)

    async def hand_out(self, signalled: bool = False) -> None:
        """Look for a few polls, and for twice as many while that finds tasks."""
        width = 1
        while self._waiting:
            # With few kinds of poll, looking for one of each is quicker than asking who should.
            blind = signalled and width == 1 and len(self._waiting) <= FEW_WISHES
            queues = [] if blind else await self._read.waiting_tasks()
            chosen = [
                poll
                for wish, polls in self._waiting.items()
                if blind or _wants_any(wish, queues)
                for poll in islice((poll for poll in polls if not poll.tasks.done()), width)
            ]
            if not any(await asyncio.gather(*map(self._look, chosen))):
                return
            width = min(2 * width, MAX_LOOKS)

    async def _look_first(self, poll: LongPoll, deadline: float) -> None:
        signals, loop = self._signals, asyncio.get_running_loop()
        await self._look(poll)
        if poll.tasks.done():
            return
        if (left := deadline - loop.time()) < LOOK_SECONDS:
            loop.call_later(max(left, 0), poll.end, [])
        self._waiting.setdefault(poll.wish, {})[poll] = None
        if self._signals != signals:  # a task may have come between the look and now
            self._news.set()

    async def _look(self, poll: LongPoll) -> bool:
        """Returns whether there were tasks."""
        if poll.tasks.done():
            return True  # not known, so the loop must ask again for those behind it
        try:
            tasks = await self._external.fetch(
                poll.worker, poll.subscriptions, poll.most, poll.lock_ms
            )
        except SteleError as error:
            if not poll.tasks.done():
                poll.tasks.set_exception(error)
            return False
        if tasks and not poll.end(tasks):
            self.release(tasks)
        return bool(tasks)

    def _leave(self, poll: LongPoll) -> None:
        self._open.discard(poll)
        if (polls := self._waiting.get(poll.wish)) is not None:
            polls.pop(poll, None)
            if not polls:
                del self._waiting[poll.wish]

    def _hear(self, signal: Notification) -> None:
        if signal.tasks:
            self._signals += 1
            self._news.set()


def _wants_any(wish: _Wish, queues: list[tuple[str, str]]) -> bool:
    wanted = dict(wish)
    return any(
        name in wanted and (not wanted[name] or process in wanted[name]) for name, process in queues
    )
