"""What the Python clients raise."""

from typing import Any


class ClientError(Exception):
    pass


class Unreachable(ClientError):
    """Redis could not be reached, or refused the client."""


class Rejected(ClientError):
    """Nothing was started or changed. Branch on `code`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code, self.message = code, message

    def __str__(self) -> str:
        return self.message


class Failed(ClientError):
    """The execution ended with `error`. If the engine ended it, `kind` and `reason` say why."""

    def __init__(self, id: str, outcome: dict[str, Any]) -> None:
        super().__init__(id, outcome)
        self.id, self.outcome, self.error = id, outcome, outcome["err"]
        failure = outcome.get("execution_failed", {})
        self.kind: str | None = failure.get("kind")
        self.reason: str | None = failure.get("reason")

    def __str__(self) -> str:
        cause = f"{self.kind}: {self.reason}" if self.kind else repr(self.error)
        return f"{self.id} failed: {cause}"
