"""A worker's slots, which its shards take turns at."""

from time import monotonic

from journal.shard import Shard

PROMISE_SECONDS = 1.0  # after this, a shard that has not answered holds up the others no longer


class Slots:
    def __init__(self, wave: int) -> None:
        self.wave = wave
        self._promised: dict[Shard, tuple[int, float]] = {}  # to batches in flight, and until when
        self._hungry: set[Shard] = set()  # may have work for us, and have no batch in flight
        self._served: dict[Shard, float] = {}

    def offer(self, shard: Shard, free: int) -> int:
        """How many of the free slots go with this shard's batch."""
        self._hungry.discard(shard)
        free, now = self._unpromised(free), monotonic()
        share, odd = divmod(free, len(self._hungry) + 1)
        turn = self._served.get(shard, 0)
        if odd and all(turn <= self._served.get(rival, 0) for rival in self._hungry):
            share += 1
        share = min(share, self.wave)
        self._promised[shard] = share, now + PROMISE_SECONDS
        if share:
            self._served[shard] = now
        self._wake(free - share)
        return share

    def settle(self, shard: Shard, taken: int, free: int) -> bool:
        """The batch has brought this many leases that need a slot. True if it offered no more."""
        offered, _ = self._promised.pop(shard, (0, 0))
        if taken >= offered:
            self._hungry.add(shard)
        self._wake(self._unpromised(free))
        return taken >= offered

    def _unpromised(self, free: int) -> int:
        now = monotonic()
        return max(0, free - sum(count for count, until in self._promised.values() if until > now))

    def _wake(self, free: int) -> None:
        for shard in self._hungry if free else ():
            shard.request_batch()
