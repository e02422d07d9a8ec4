"""Sending a request again while the server is away."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Iterator
from time import monotonic

from stele.errors import Unreachable
from stele.external.client import TaskRefused
from stele.external.steps import Unusable

FIRST_WAIT_SECONDS, MAX_WAIT_SECONDS = 0.05, 2.0


class Unreported(Exception):
    """The server did not take a report. The task has ended, or will be offered again."""


async def insist(send: Callable[[], Awaitable[object]], seconds: float) -> None:
    """Send a report, riding out an absent server for that long. Then raise `Unreported`.

    Raises `Unusable` if the server finds fault with the values that were sent.
    """
    deadline = monotonic() + seconds
    for wait in backoff():
        try:
            await send()
            return
        except TaskRefused as refused:
            if refused.status in (400, 413, 422):
                raise Unusable(refused.message) from None
            raise Unreported(str(refused)) from None
        except Unreachable as error:
            if monotonic() > deadline:
                raise Unreported(str(error)) from None
        await asyncio.sleep(wait)


def backoff() -> Iterator[float]:
    wait = FIRST_WAIT_SECONDS
    while True:
        yield wait * random.uniform(0.5, 1)
        wait = min(2 * wait, MAX_WAIT_SECONDS)
