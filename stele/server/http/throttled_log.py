"""A log for warnings that a client can cause thousands of times a second."""

from collections import Counter
from time import monotonic

from stele_core.logs import log

WINDOW_SECONDS = 60.0
MAX_LINES = 20  # in one window


class ThrottledLog:
    """Logs each distinct warning once a minute, with how often it came in the minute before."""

    def __init__(self) -> None:
        self._window_end = 0.0
        self._counts = Counter[tuple[str, ...]]()
        self._earlier = Counter[tuple[str, ...]]()

    def warn(self, event: str, **fields: str) -> None:
        if (now := monotonic()) >= self._window_end:
            self._window_end = now + WINDOW_SECONDS
            self._earlier = self._counts
            self._counts = Counter()
        line = event, *fields.values()
        if line not in self._counts:
            if len(self._counts) == MAX_LINES:
                return
            repeats = {"repeats": self._earlier[line] - 1} if self._earlier[line] > 1 else {}
            log.warning(event, **fields, **repeats)
        self._counts[line] += 1
