"""What the checker reports."""

from collections.abc import Iterator
from typing import NamedTuple


class Violation(NamedTuple):
    """One case in which the engine broke a guarantee."""

    kind: str
    subject: str
    detail: str


Found = Iterator[Violation]
