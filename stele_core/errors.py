"""The base class of the engine's errors. The Python clients' own are in `stele.errors`."""


class SteleError(Exception):
    """An error to show to a user, with no traceback.

    Callers branch on `code`, which is stable. `message` names the cause and what to do about it.
    """

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
