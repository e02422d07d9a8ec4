"""How many new workflows a worker takes with a batch.

While activities queue, more workflows would only wait, and push each other out of the cache.
"""

import asyncio
from collections.abc import Callable
from time import monotonic

MAX_AT_ONCE = 64  # as each may need a new instance
ACTIVITIES_FOR_EACH = 32  # that a busy worker takes for each workflow
MIN_BUSY, MAX_BUSY = 8, 64  # bounds on the wave of activities that shows it to be busy
BUSY_SECONDS = 0.05


class StartThrottle:
    def __init__(self, wave: int, on_eased: Callable[[], None]) -> None:
        self._busy_at, self._on_eased = min(max(wave, MIN_BUSY), MAX_BUSY), on_eased
        self._earned = 0  # in activities
        self._busy_until = 0.0
        self._watching = False

    @property
    def room(self) -> int:
        is_busy = monotonic() < self._busy_until
        return self._earned // ACTIVITIES_FOR_EACH if is_busy else MAX_AT_ONCE

    def note(self, activities: int, filled: bool) -> None:
        """A batch has come back with this many, which `filled` the slots that it offered or not."""
        self._earned = self._earned % ACTIVITIES_FOR_EACH + activities
        if activities >= self._busy_at:
            self._busy_until = monotonic() + BUSY_SECONDS
            if not self._watching:
                self._watch()
        elif self._busy_until and not filled:
            self._ease()

    def _watch(self) -> None:
        """The activities may turn out to be slow, and then no batch comes to say so."""
        self._watching = monotonic() < self._busy_until
        if self._watching:
            asyncio.get_running_loop().call_later(BUSY_SECONDS, self._watch)
        else:
            self._ease()

    def _ease(self) -> None:
        self._busy_until = 0.0
        self._on_eased()
