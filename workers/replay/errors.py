"""The errors that a workflow's commands can raise."""


class CatchableError(Exception):
    """An error that the workflow can catch."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


class FatalError(Exception):
    """An error that ends the workflow."""
