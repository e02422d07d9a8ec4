"""The lines that one attempt has logged and that are not stored yet."""

from collections.abc import Callable
from typing import Literal, get_args

import msgspec

from journal.events import LogLine, to_text

Level = Literal["trace", "debug", "info", "warn", "error"]

_RANKS = {level: rank for rank, level in enumerate((*get_args(Level), "off"))}
_decode = msgspec.json.Decoder(tuple[Level, str]).decode


class Logbook:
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
        self._dropped = 0

    def hear(self, request: bytes) -> None:
        self.write(*_decode(request))

    def write(self, level: Level, message: str) -> None:
        if _RANKS[level] < self._lowest:
            return
        if len(message) < self._room:
            line = to_text(LogLine(level, self._redact(message), self._attempt))
            if (size := len(line.encode())) <= self._room:
                self._room -= size
                self.lines.append(line)
                return
        self._dropped += 1

    def take(self, *, last: bool = False) -> list[str] | None:
        lines, self.lines = self.lines, []
        if last and self._dropped:
            message = (
                f"{self._dropped:,} lines were dropped: an attempt may log {self._limit:,} bytes. "
                "`stele config set log_limit` changes that."
            )
            lines.append(to_text(LogLine("warn", message, self._attempt)))
            self._dropped = 0
        return lines or None
