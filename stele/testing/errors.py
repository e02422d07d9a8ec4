"""The exceptions of `stele.testing`."""

from typing import Any


class Err(Exception):
    """A function's declared error. Raise it from a mock, or give it to `stub`."""

    def __init__(self, value: Any = None) -> None:
        super().__init__(value)
        self.value = value


class Unfinished(AssertionError):
    """A run has not finished when the test needs it to. The message says what it waits for."""


class BadMock(AssertionError):
    """A mock or an answer gave what the real function never could."""
