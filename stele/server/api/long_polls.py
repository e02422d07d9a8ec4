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

RECHECK_SECONDS = 2.0  # between checks for tasks, as a notification may be lost
FETCH_SECONDS = 3.0  # allowed for a poll's first fetch, however short its own timeout
TIMEOUT_ROUNDING_SECONDS = 0.5
FEW_GROUPS = 4
MAX_FETCHES = 128  # at once, for polls with the same subscriptions

Subscriptions = Mapping[str, frozenset[str]]  # topic -> the workflows wanted, or none for all
_GroupKey = frozenset[tuple[str, frozenset[str]]]  # subscriptions, by function name


class LongPoll:
    """One waiting fetch-and-lock request."""

    def __init__(
        self, worker: str, subscriptions: Subscriptions, max_tasks: int, lock_ms: int
    ) -> None:
        self.worker = worker
        self.subscriptions = subscriptions
        self.max_tasks = max_tasks
        self.lock_ms = lock_ms
        self.group: _GroupKey = frozenset(
            (function_name(topic), workflows) for topic, workflows in subscriptions.items()
        )
        self.tasks: asyncio.Future[list[LockedTask]] = asyncio.get_running_loop().create_future()

    def end(self, tasks: list[LockedTask]) -> bool:
        """Answer the poll. Return False if it has already been answered or abandoned."""
        if waited := not self.tasks.done():
            self.tasks.set_result(tasks)
        return waited


class LongPolls:
    """Holds the waiting polls, and fetches tasks for them when some are queued."""

    def __init__(self, journal: Journal, external: ExternalTasks) -> None:
        self._read = journal.read
        self._external = external
        self._waiting: dict[_GroupKey, dict[LongPoll, None]] = {}  # oldest first
        self._open: set[LongPoll] = set()
        self._first_fetches: set[asyncio.Task[None]] = set()
        self._tasks_queued = asyncio.Event()
        self._notification_count = 0
        self._closed = False
        for shard in journal.shards:
            shard.notifications.listeners.append(self._on_notification)

    def __len__(self) -> int:
        """Return how many polls have found no task and are waiting."""
        return sum(map(len, self._waiting.values()))

    async def wait(self, poll: LongPoll, seconds: float) -> list[LockedTask]:
        """Return tasks as soon as there are any, or an empty list after `seconds`."""
        if self._closed:
            return []
        loop = asyncio.get_running_loop()
        deadline = loop.time() + seconds
        timeout = seconds
        if poll.max_tasks and seconds >= FETCH_SECONDS and poll.group in self._waiting:
            self._waiting[poll.group][poll] = None  # older polls have found nothing
        elif poll.max_tasks and poll.group:
            timeout = max(seconds, FETCH_SECONDS)
            # A separate task survives the client's disconnect, and releases what it has locked.
            fetch = asyncio.create_task(self._fetch_first(poll, deadline))
            self._first_fetches.add(fetch)
            fetch.add_done_callback(self._first_fetches.discard)
        self._open.add(poll)
        if seconds > FETCH_SECONDS:  # long polls end in groups, as waking costs more than answering
            timeout += -deadline % TIMEOUT_ROUNDING_SECONDS
        timer = loop.call_later(timeout, poll.end, [])
        try:
            return await poll.tasks
        except asyncio.CancelledError:
            if not poll.tasks.cancelled() and not poll.tasks.exception():
                self.release(poll.tasks.result())
            raise
        finally:
            timer.cancel()
            self._leave(poll)

    def release(self, tasks: list[LockedTask]) -> None:
        for task in tasks:
            self._external.release(task)

    async def close(self) -> None:
        """Answer every poll now, and release the tasks that are being fetched for them."""
        self._closed = True
        for poll in self._open:
            poll.end([])
        if self._first_fetches:
            await asyncio.wait(self._first_fetches, timeout=FETCH_SECONDS)

    async def run(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(RECHECK_SECONDS):
                    await self._tasks_queued.wait()
            notified = self._tasks_queued.is_set()
            self._tasks_queued.clear()
            await self.distribute(notified)

    async def distribute(self, notified: bool = False) -> None:
        """Fetch for the oldest poll of each group, and for twice as many while tasks remain."""
        width = 1
        while self._waiting:
            # With few groups, one fetch for each is quicker than first reading the queues.
            fetch_for_all = notified and width == 1 and len(self._waiting) <= FEW_GROUPS
            queues = [] if fetch_for_all else await self._read.waiting_tasks()
            chosen = [
                poll
                for group, polls in self._waiting.items()
                if fetch_for_all or _wants_any(group, queues)
                for poll in islice((poll for poll in polls if not poll.tasks.done()), width)
            ]
            if not any(await asyncio.gather(*map(self._fetch, chosen))):
                return
            width = min(2 * width, MAX_FETCHES)

    async def _fetch_first(self, poll: LongPoll, deadline: float) -> None:
        count_before = self._notification_count
        loop = asyncio.get_running_loop()
        await self._fetch(poll)
        if poll.tasks.done():
            return
        if (left := deadline - loop.time()) < FETCH_SECONDS:
            loop.call_later(max(left, 0), poll.end, [])
        self._waiting.setdefault(poll.group, {})[poll] = None
        if self._notification_count != count_before:  # a task may have come since the fetch
            self._tasks_queued.set()

    async def _fetch(self, poll: LongPoll) -> bool:
        """Fetch tasks for one poll. Return whether more may be queued."""
        if poll.tasks.done():
            return True  # unknown, so the loop must try the polls behind this one
        try:
            tasks = await self._external.fetch(
                poll.worker, poll.subscriptions, poll.max_tasks, poll.lock_ms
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
        if (polls := self._waiting.get(poll.group)) is not None:
            polls.pop(poll, None)
            if not polls:
                del self._waiting[poll.group]

    def _on_notification(self, notification: Notification) -> None:
        if notification.tasks:
            self._notification_count += 1
            self._tasks_queued.set()


def _wants_any(group: _GroupKey, queues: list[tuple[str, str]]) -> bool:
    wanted = dict(group)
    return any(
        name in wanted and (not wanted[name] or process in wanted[name]) for name, process in queues
    )
