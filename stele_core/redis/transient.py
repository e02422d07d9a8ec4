"""Tells the errors of Redis that pass by themselves from those that do not."""

from redis import exceptions

REDIRECTS = exceptions.AskError, exceptions.TryAgainError  # MOVED is a kind of ASK
_TRANSIENT_PREFIXES = (
    "UNBLOCKED",
    "BUSY ",
    "MISCONF",
    "NOREPLICAS",
    "MASTERDOWN",
    "WAIT cannot be used",
)
_TRANSIENT_TYPES = (
    *(exceptions.ConnectionError, exceptions.TimeoutError, exceptions.ReadOnlyError, OSError),
    *(exceptions.OutOfMemoryError, exceptions.ClusterDownError, *REDIRECTS),
)


def is_transient(error: BaseException) -> bool:
    """Whether a command that failed with this error may succeed if it is sent again later."""
    return isinstance(error, _TRANSIENT_TYPES) or str(error).startswith(_TRANSIENT_PREFIXES)
