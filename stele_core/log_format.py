"""A process's own log: readable on a terminal, and JSON otherwise."""

import contextlib
import sys

from stele_core.logs import log


def configure_logging() -> None:
    log.set_up = _set_up


def _set_up() -> None:
    import structlog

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
    structlog.configure(processors, logger_factory=_Stderr)


class _Stderr:
    def msg(self, message: str) -> None:
        with contextlib.suppress(OSError):  # a worker whose terminal has closed must still drain
            sys.stderr.write(message + "\n")

    debug = info = warning = error = exception = msg
