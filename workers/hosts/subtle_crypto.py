"""Runs a guest's `crypto.subtle` operations in threads, so that none holds up the event loop."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import msgspec

from sandbox.guest import Deadline, error_reply, ok_reply

if TYPE_CHECKING:
    from sandbox.js.subtle_crypto import Request

# Slow operations have threads of their own, so that a signature never waits behind them.
_QUICK_THREADS = ThreadPoolExecutor(2, "stele-crypto")
_SLOW_THREADS = ThreadPoolExecutor(2, "stele-slow-crypto")


async def serve(body: bytes, deadline: Deadline) -> bytes:
    """Returns the reply to one request. The guest waits for it, so it has one at a time."""
    loop = asyncio.get_running_loop()
    try:
        async with asyncio.timeout(max(deadline.left(), 0) + 0.01):
            reply = await loop.run_in_executor(_QUICK_THREADS, _serve_if_quick, body)
            if isinstance(reply, bytes):
                return reply
            return await loop.run_in_executor(_SLOW_THREADS, _perform, reply)
    except TimeoutError:
        return error_reply("The time limit passed during a crypto.subtle operation.")


def _serve_if_quick(body: bytes) -> "bytes | Request":
    from sandbox.js.subtle_crypto import Request  # `cryptography` is slow to import

    request = msgspec.json.decode(body, type=Request)
    return request if request.is_slow else _perform(request)


def _perform(request: "Request") -> bytes:
    from sandbox.js.subtle_crypto import perform

    return ok_reply(perform(request))
