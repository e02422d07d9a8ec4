"""What the checker reports."""

from collections.abc import Iterator
from typing import NamedTuple


class Violation(NamedTuple):
    kind: str
    subject: str
    detail: str


Found = Iterator[Violation]
