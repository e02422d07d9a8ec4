"""An external worker's log."""

import logging
import sys

import structlog

from stele.external.client import Task

# Through `logging`, so that the program that hosts the worker decides where its log goes.
logger = logging.getLogger("stele.external")
log = structlog.wrap_logger(
    logger,
    [
        structlog.processors.format_exc_info,
        structlog.dev.ConsoleRenderer(
            colors=False, repr_native_str=True, exception_formatter=structlog.dev.plain_traceback
        )
        if sys.stderr and sys.stderr.isatty()
        else structlog.processors.JSONRenderer(),
    ],
    structlog.stdlib.BoundLogger,
)


def name_of(task: Task) -> str:
    """The id that `stele execution` and the other logs know it by."""
    return task.execution_id or task.id
