"""What the Python clients raise."""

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
    """The execution ended with `error`. If the engine ended it, `kind` and `reason` say why."""

    def __init__(self, id: str, outcome: dict[str, Any]) -> None:
        super().__init__(id, outcome)
        self.id = id
        self.outcome = outcome
        self.error = outcome["err"]
        failure = outcome.get("execution_failed", {})
        self.kind: str | None = failure.get("kind")
        self.reason: str | None = failure.get("reason")

    def __str__(self) -> str:
        cause = f"{self.kind}: {self.reason}" if self.kind else repr(self.error)
        return f"{self.id} failed: {cause}"
