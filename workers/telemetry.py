"""A process's own log: readable on a terminal, and JSON otherwise."""

import contextlib
import sys

import structlog


def configure_logging() -> None:
    processors: list[structlog.typing.Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,  # a richer traceback would show locals, and secrets
        structlog.dev.ConsoleRenderer(
            repr_native_str=True, exception_formatter=structlog.dev.plain_traceback
        )
        if sys.stderr.isatty()
        else structlog.processors.JSONRenderer(),
    ]
    structlog.configure(processors, logger_factory=lambda: _Stderr(sys.stderr))


class _Stderr(structlog.WriteLogger):
    def msg(self, message: str) -> None:
        with contextlib.suppress(OSError):  # a worker whose terminal has closed must still drain
            super().msg(message)

    debug = info = warning = error = exception = msg
