"""Fires due timers: workflows' sleeps, delayed starts and the ends of retry backoffs."""

import asyncio
import contextlib

from journal.model.transitions import FireTimers, TimerStatus
from journal.redis.notifications import Notification
from journal.shard import Shard

MAX_WAIT_SECONDS = 1.0  # between passes, in case a notification is lost


class TimerLoop:
    """Fires one shard's timers when they are due.

    Each pass also learns whether other work waits in Redis, and sets an event for its loop.
    """

    def __init__(self, shard: Shard) -> None:
        self.expedited_entries = asyncio.Event()  # answers or cancels wait behind a backlog
        self.follow_ups = asyncio.Event()
        self._shard = shard
        self._timer_added = asyncio.Event()
        shard.notifications.listeners.append(self._on_notification)

    async def run(self) -> None:
        while True:
            self._timer_added.clear()
            verdict = await self._shard.send(FireTimers())
            status = TimerStatus() if verdict == "none" else verdict
            if status.overtake:
                self.expedited_entries.set()
            if status.follow_up:
                self.follow_ups.set()
            wait = MAX_WAIT_SECONDS if status.wait_ms is None else status.wait_ms / 1000
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(wait, MAX_WAIT_SECONDS)):
                    await self._timer_added.wait()

    def _on_notification(self, notification: Notification) -> None:
        if notification.timer:
            self._timer_added.set()
