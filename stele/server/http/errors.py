"""Errors that become HTTP responses, and the status for each error code."""

from collections.abc import Mapping

from broker.executions.rejection import Rejection
from stele_core.errors import SteleError

_STATUSES = {
    "invalid_request": 400,
    "invalid_params": 400,
    "not_approved": 403,
    "forbidden": 403,
    "link_expired": 403,
    "unknown_function": 404,
    "unknown_execution": 404,
    "unknown_realm": 404,
    "unknown_schedule": 404,
    "conflict": 409,
    "too_large": 413,
    "no_room": 503,
    "unavailable": 503,
    "TASK_NOT_FOUND": 404,
    "TASK_STATE_CONFLICT": 409,
    "TASK_WRONG_OWNER": 409,
    "TASK_LOCK_EXPIRED": 409,
    "ENGINE_REJECTED": 422,
    "DEFINITION_NOT_FOUND": 404,
    "INSTANCE_NOT_FOUND": 404,
    "MESSAGE_NO_MATCH": 404,
    "CORRELATION_AMBIGUOUS": 409,
}


class HttpError(SteleError):
    """An error with the status and headers of its response."""

    def __init__(
        self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(code, message)
        self.status = status
        self.headers = headers or {}

    @classmethod
    def from_error(cls, error: SteleError, status: int | None = None) -> "HttpError":
        """Convert an engine error. One that is not the request's fault becomes a 503."""
        default = _STATUSES.get(error.code, 400 if isinstance(error, Rejection) else 503)
        headers = {"Retry-After": "1"} if default == 503 else None
        return cls(status or default, error.code, error.message, headers)


def unavailable(message: str) -> HttpError:
    return HttpError(503, "unavailable", message, {"Retry-After": "1"})
