"""Checking a large value can take a second. Many in a row must not cost a worker its leases."""

import asyncio
from time import monotonic

STRETCH_SECONDS = 0.05
REST_SECONDS = 0.005


class Pacer:
    def __init__(self) -> None:
        self._began: float | None = None

    def is_overdue(self) -> bool:
        """Ask before such a check: whether the event loop must have a turn first."""
        if self._began is None:
            self._began = monotonic()
            asyncio.get_running_loop().call_later(STRETCH_SECONDS, self._end_stretch)
        return monotonic() - self._began > 2 * STRETCH_SECONDS

    async def wait(self) -> None:
        while self.is_overdue():
            await asyncio.sleep(REST_SECONDS)

    def _end_stretch(self) -> None:
        self._began = None
