"""Retries a request while the server cannot be reached."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Iterator
from time import monotonic

from stele.errors import Unreachable
from stele.external.client import TaskRefused
from stele.external.steps import InvalidValue

FIRST_WAIT_SECONDS = 0.05
MAX_WAIT_SECONDS = 2.0


class ReportFailed(Exception):
    """The server did not take a report. The task has ended, or will be offered again."""


async def send_with_retries(send: Callable[[], Awaitable[object]], seconds: float) -> None:
    """Send a report, retrying for up to `seconds` while the server cannot be reached.

    Raises `InvalidValue` if the server rejects the values, and `ReportFailed` if it does not
    take the report for any other reason.
    """
    deadline = monotonic() + seconds
    for wait in backoff():
        try:
            await send()
            return
        except TaskRefused as refused:
            if refused.status in (400, 413, 422):
                raise InvalidValue(refused.message) from None
            raise ReportFailed(str(refused)) from None
        except Unreachable as error:
            if monotonic() > deadline:
                raise ReportFailed(str(error)) from None
        await asyncio.sleep(wait)


def backoff() -> Iterator[float]:
    """Yield waits that grow exponentially, with jitter."""
    wait = FIRST_WAIT_SECONDS
    while True:
        yield wait * random.uniform(0.5, 1)
        wait = min(2 * wait, MAX_WAIT_SECONDS)
