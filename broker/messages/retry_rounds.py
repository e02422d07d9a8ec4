"""Paces the messages that must wait for an older entry, which another dispatcher holds."""

import asyncio

from broker.executions.requests import entry_order

SHORTEST_SECONDS = 0.001
LONGEST_SECONDS = 0.05


class RetryRounds:
    """Wakes all the waiting messages together, in the order of their entries.

    So they join one batch, and all go through once the entry ahead of them has.
    """

    def __init__(self) -> None:
        self._waiting: list[tuple[tuple[int, int], asyncio.Future[None]]] = []
        self._seconds = SHORTEST_SECONDS

    def wait(self, invocation: str | None) -> asyncio.Future[None]:
        """Returns a future that is done at the next round."""
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_later(self._seconds, self._wake_all)
            self._seconds = min(2 * self._seconds, LONGEST_SECONDS)
        woken = loop.create_future()
        self._waiting.append((entry_order(invocation or "0-0"), woken))
        return woken

    def note_progress(self) -> None:
        """Makes the next round come soon, as a message that had waited has gone through."""
        self._seconds = SHORTEST_SECONDS

    def _wake_all(self) -> None:
        waiting = sorted(self._waiting, key=lambda pair: pair[0])
        self._waiting = []
        for _, woken in waiting:
            if not woken.done():
                woken.set_result(None)
