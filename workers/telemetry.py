"""A process's own log: readable on a terminal, and JSON otherwise."""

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
    structlog.configure(processors, logger_factory=structlog.WriteLoggerFactory(sys.stderr))
