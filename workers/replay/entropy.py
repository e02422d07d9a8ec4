"""A workflow's stream of random bytes, derived from its secret seed."""

import hashlib


class Entropy:
    """A random stream: keyed BLAKE2b in counter mode. Runs in flight depend on its exact bytes."""

    def __init__(self, seed: str) -> None:
        self._key = seed.encode()
        self._blocks = 0
        self._unread = bytearray()

    def read(self, count: int) -> bytes:
        """The next `count` bytes. The stream is the same however it is divided into reads."""
        while len(self._unread) < count:
            self._unread += hashlib.blake2b(self._blocks.to_bytes(8), key=self._key).digest()
            self._blocks += 1
        data = bytes(self._unread[:count])
        del self._unread[:count]
        return data
