"""Logging for every package: readable lines on a terminal, and JSON lines anywhere else.

structlog is imported with the first line, as it is slow to import and most commands log nothing.
"""

import contextlib
import sys
from collections.abc import Callable
from typing import Any


class _LazyLogger:
    """Forwards `info`, `warning` and the rest to structlog's logger."""

    pending_setup: Callable[[], None] | None = None  # runs once, before the next line

    def __getattr__(self, level: str) -> Any:
        import structlog

        setup = self.pending_setup
        if setup:
            self.pending_setup = None
            setup()
        return getattr(structlog.get_logger(), level)


log = _LazyLogger()


def configure_logging() -> None:
    """Send `log` to standard error. Each of Stele's own processes calls this as it starts."""
    log.pending_setup = _configure_structlog


def library_log(name: str) -> Any:
    """Return a log for code that runs inside a user's program.

    It writes to the standard `logging` logger of this name, so the program decides where lines go.
    """
    import logging

    import structlog

    processors = _renderers(colors=False)
    return structlog.wrap_logger(logging.getLogger(name), processors, structlog.stdlib.BoundLogger)


def _configure_structlog() -> None:
    import structlog

    processors: list[Any] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        *_renderers(),
    ]
    structlog.configure(processors, logger_factory=_StderrLogger)


def _renderers(**console_options: Any) -> list[Any]:
    """Return the structlog processors that turn an event into one line of text."""
    import structlog

    from stele_core import ascii_json

    renderer: Any
    if sys.stderr and sys.stderr.isatty():
        renderer = structlog.dev.ConsoleRenderer(
            repr_native_str=True,
            exception_formatter=structlog.dev.plain_traceback,
            **console_options,
        )
    else:
        renderer = structlog.processors.JSONRenderer(ascii_json.dumps, default=_loggable)
    # A richer traceback would show local variables, which may hold secrets.
    return [structlog.processors.format_exc_info, renderer]


def _loggable(value: object) -> object:
    return list(value) if isinstance(value, tuple) else repr(value)


class _StderrLogger:
    """Writes lines to standard error, and drops those that cannot be written."""

    def msg(self, message: str) -> None:
        with contextlib.suppress(OSError):  # a worker whose terminal has closed must still drain
            sys.stderr.write(message + "\n")

    debug = info = warning = error = exception = msg
