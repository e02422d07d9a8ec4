"""The exceptions of Stele's Python apps and clients."""

import math
from datetime import timedelta
from typing import Any


class ClientError(Exception):
    """The base class of the errors that the clients raise."""


class Unreachable(ClientError):
    """Redis could not be reached, or refused the client."""


class Rejected(ClientError):
    """The engine refused a request, and changed nothing. `code` names the reason."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class Failed(ClientError):
    """The execution ended with `error`. If the engine ended it, `kind` and `reason` say why.

    `type` is the name of the exception that a Python function raised, and otherwise None.
    `message` is the failure as text, whatever its cause, and `traceback` may be empty.
    """

    def __init__(self, id: str, outcome: dict[str, Any], traceback: str = "") -> None:
        super().__init__(id, outcome)
        self.id = id
        self.outcome = outcome
        self.error = outcome["err"]
        self.traceback = traceback
        failure = outcome.get("execution_failed", {})
        self.kind: str | None = failure.get("kind")
        self.reason: str | None = failure.get("reason")
        self.type: str | None = None
        self.message: str = self.error if isinstance(self.error, str) else repr(self.error)
        if self.kind:
            self.message = self.reason or ""
        elif _is_exception(self.error):
            self.type = self.error["type"]
            self.message = self.error["message"]
        if traceback:
            self.add_note(traceback)

    def __str__(self) -> str:
        name = self.kind or self.type
        cause = f"{name}: {self.message}".removesuffix(": ") if name else repr(self.error)
        return f"{self.id} failed: {cause}"


class TaskError(Exception):
    """Fails an external task's attempt with `error`, a value of the function's error type."""

    def __init__(self, error: Any = None, *details: Any) -> None:
        super().__init__(error, *details)
        self.error = error


class PermanentError(TaskError):
    """Fails an activity or an external task, whatever retries are left."""


class RetryAfter(Exception):
    """Fails an activity's attempt, and names the wait before the next in place of the backoff."""

    def __init__(self, seconds: float | timedelta, message: str = "") -> None:
        if isinstance(seconds, timedelta):
            seconds = seconds.total_seconds()
        try:
            # A Retry-After header is text, and a time that has passed gives a negative wait.
            self.seconds = max(float(seconds), 0.0)
        except (TypeError, ValueError):
            raise TypeError(f"RetryAfter takes seconds or a timedelta, not {seconds!r}.") from None
        if not math.isfinite(self.seconds):
            raise ValueError(f"RetryAfter takes a finite wait, not {seconds!r}.")
        super().__init__(self.seconds, message)
        self.message = message

    def __str__(self) -> str:
        return self.message or f"It asked to be retried after {self.seconds:g} s."


class DeclarationError(TypeError, ValueError):
    """An app or one of its functions is declared in a way that cannot work."""


class ValueMismatch(TypeError, ValueError):
    """A value does not fit its annotation, or would not come back the same from JSON."""


def _is_exception(error: object) -> bool:
    """Whether an `err` has the shape that a Python app gives an exception."""
    return isinstance(error, dict) and all(
        isinstance(error.get(name), str) for name in ("type", "message")
    )
