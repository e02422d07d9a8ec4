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
    def __init__(
        self,
        level: str,
        limit: int,
        attempt: int | None = None,
        redact: Callable[[str], str] = str,
    ) -> None:
        self._lowest, self._limit, self._room = _RANKS[level], limit, limit
        self._attempt, self._redact = attempt, redact
        self.lines: list[str] = []
        self.dropped = 0  # lines that did not fit, and that the log does not mention yet

    def hear(self, request: bytes) -> None:
        self.write(*_decode(request))

    def write(self, level: Level, message: str) -> None:
        if _RANKS[level] < self._lowest:
            return
        if min(len(message), KEPT_OF_A_LONG_LINE) < self._room:
            # Redact before cutting, or the start of a secret could be left at the cut.
            message = self._redact(message)
            if self._store(level, message) or self._store_start(level, message):
                return
        self.dropped += 1

    def take(self, *, last: bool = False) -> list[str] | None:
        lines, self.lines = self.lines, []
        if last and self.dropped:
            lines.append(self.notice(self.dropped))
            self.dropped = 0
        return lines or None

    def notice(self, dropped: int) -> str:
        """The line that says how many others were dropped."""
        lines = "1 line was" if dropped == 1 else f"{dropped:,} lines were"
        return to_text(LogLine("warn", f"{lines} dropped: {self._rule()}", self._attempt))

    def _store(self, level: Level, message: str) -> bool:
        if len(message) >= self._room:
            return False
        line = to_text(LogLine(level, message, self._attempt))
        if (size := len(line.encode())) > self._room:
            return False
        self._room -= size
        self.lines.append(line)
        return True

    def _store_start(self, level: Level, message: str) -> bool:
        """Keep the start of a long line, and leave the rest of the room for later lines."""
        if (cut := len(message) - KEPT_OF_A_LONG_LINE) <= 0:
            return False
        start = message[:KEPT_OF_A_LONG_LINE]
        return self._store(level, f"{start}… ({cut:,} characters were dropped: {self._rule()})")

    def _rule(self) -> str:
        return (
            f"an attempt may log {self._limit:,} bytes. `stele config set log_limit` changes that."
        )
