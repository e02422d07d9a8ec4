"""The log of every package. structlog is slow to import, and a short command logs nothing."""

from collections.abc import Callable
from typing import Any


class _Log:
    set_up: Callable[[], None] | None = None  # to be called before the next line

    def __getattr__(self, level: str) -> Any:
        import structlog

        set_up, self.set_up = self.set_up, None
        if set_up:
            set_up()
        return getattr(structlog.get_logger(), level)


log = _Log()
