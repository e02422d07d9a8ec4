"""Errors that a user should see. Callers branch on `code`; the message says how to mend it."""


class SteleError(Exception):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message


class TransitionFailed(SteleError):
    """A transition raised inside Redis: a bug, or a private key that someone has changed."""

    def __init__(self, transition: str, cause: str) -> None:
        super().__init__("transition_failed", f"The {transition} transition failed: {cause}")


class NewerFormat(SteleError):
    def __init__(self, stored: str, known: int) -> None:
        super().__init__(
            "newer_format",
            f"Redis holds Stele data in format {stored}, and this Stele knows formats up to "
            f"{known}. Upgrade Stele on this machine.",
        )


class OtherShards(SteleError):
    def __init__(self, stored: int) -> None:
        super().__init__(
            "other_shards",
            f"This engine was created with shards={stored}, which cannot change. "
            f"End the Redis URL with ?shards={stored}.",
        )
