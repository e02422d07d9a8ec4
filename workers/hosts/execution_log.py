"""The lines that one attempt has logged and that are not stored yet."""

from collections.abc import Callable
from typing import Literal, get_args

import msgspec

from journal.model.events import LogLine, to_text

Level = Literal["trace", "debug", "info", "warn", "error"]

KEPT_OF_A_LONG_LINE = 1000  # characters, of a line that does not fit

_RANKS = {level: rank for rank, level in enumerate((*get_args(Level), "off"))}
_decode = msgspec.json.Decoder(tuple[Level, str]).decode


class ExecutionLog:
    """Buffers log lines, filtered by level, redacted, and kept within a limit in bytes."""

    def __init__(
        self,
        level: str,
        limit: int,
        attempt: int | None = None,
        redact: Callable[[str], str] = str,
    ) -> None:
        self._min_rank = _RANKS[level]
        self._limit = limit
        self._bytes_left = limit
        self._attempt = attempt
        self._redact = redact
        self.lines: list[str] = []
        self.dropped = 0  # lines that did not fit, and that the log does not mention yet

    def write_request(self, request: bytes) -> None:
        """Writes the line in the body of a guest's "log" call."""
        self.write(*_decode(request))

    def write(self, level: Level, message: str) -> None:
        if _RANKS[level] < self._min_rank:
            return
        if min(len(message), KEPT_OF_A_LONG_LINE) < self._bytes_left:
            # Redact before cutting, or the start of a secret could be left at the cut.
            message = self._redact(message)
            if self._store(level, message) or self._store_start(level, message):
                return
        self.dropped += 1

    def take(self, *, last: bool = False) -> list[str] | None:
        """Removes and returns the buffered lines. `last` adds the count of dropped ones."""
        lines = self.lines
        self.lines = []
        if last and self.dropped:
            lines.append(self.notice(self.dropped))
            self.dropped = 0
        return lines or None

    def notice(self, dropped: int) -> str:
        """The line that says how many others were dropped."""
        lines = "1 line was" if dropped == 1 else f"{dropped:,} lines were"
        return to_text(LogLine("warn", f"{lines} dropped: {self._limit_text()}", self._attempt))

    def _store(self, level: Level, message: str) -> bool:
        if len(message) >= self._bytes_left:
            return False
        line = to_text(LogLine(level, message, self._attempt))
        if (size := len(line.encode())) > self._bytes_left:
            return False
        self._bytes_left -= size
        self.lines.append(line)
        return True

    def _store_start(self, level: Level, message: str) -> bool:
        """Keep the start of a long line, and leave the rest of the room for later lines."""
        if (cut := len(message) - KEPT_OF_A_LONG_LINE) <= 0:
            return False
        start = message[:KEPT_OF_A_LONG_LINE]
        return self._store(
            level, f"{start}… ({cut:,} characters were dropped: {self._limit_text()})"
        )

    def _limit_text(self) -> str:
        return (
            f"an attempt may log {self._limit:,} bytes. `stele config set log_limit` changes that."
        )
