"""What a mock raises, and what a test is told."""

from typing import Any


class Err(Exception):
    """A function's declared error. Raise it from a mock, or give it to `stub`."""

    def __init__(self, value: Any = None) -> None:
        super().__init__(value)
        self.value = value


class Unfinished(AssertionError):
    """The test wanted an end that has not come. The message says what is being waited for."""


class BadMock(AssertionError):
    """A mock or an answer gave what the real function never could."""
