"""The exceptions of `stele.testing`."""

import contextlib
from collections.abc import Iterator
from typing import Any

from stele.errors import Rejected


class Err(Exception):
    """A function's declared error. Raise it from a mock, or give it to `stub`."""

    def __init__(self, value: Any = None) -> None:
        super().__init__(value)
        self.value = value


class Unfinished(AssertionError):
    """A run has not finished when the test needs it to. The message says what it waits for."""


class BadMock(AssertionError):
    """A mock or an answer gave what the real function never could."""


@contextlib.contextmanager
def as_client_errors() -> Iterator[None]:
    """Raise the engine's refusals as the `Rejected` that a client would get."""
    from stele_core.errors import SteleError  # here, as every pytest run imports this file

    try:
        yield
    except SteleError as error:
        raise Rejected(error.code, error.message) from None
