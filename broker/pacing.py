"""Checking a large value can take a second. Many in a row must not cost a worker its leases."""

import asyncio
from time import monotonic

STRETCH_SECONDS = 0.05
REST_SECONDS = 0.005


class Pacer:
    def __init__(self) -> None:
        self._began: float | None = None

    async def wait(self) -> None:
        """Call before such a check. Returns at once unless the event loop is overdue for a turn."""
        while self._began is not None and monotonic() - self._began > 2 * STRETCH_SECONDS:
            await asyncio.sleep(REST_SECONDS)
        if self._began is None:
            self._began = monotonic()
            asyncio.get_running_loop().call_later(STRETCH_SECONDS, self._end_stretch)

    def _end_stretch(self) -> None:
        self._began = None
