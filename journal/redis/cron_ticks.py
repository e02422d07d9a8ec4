"""The coming tick of each schedule, held by rq-scheduler until it is due.

Its own loop takes a lock, goes by the local clock and moves jobs in several commands, so we use
only its store, under our tag. Whether a tick fires is settled by `FireTick`, so a job
that is here twice, or too long, does no harm. Slow to import: only schedules load it.
"""

import asyncio
import hashlib
from collections.abc import Callable, Collection
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar

import rq.job
import rq_scheduler
from rq.serializers import JSONSerializer

from journal.model.keys import Keys
from journal.redis.server import RedisServer

T = TypeVar("T")


class PendingTick(NamedTuple):
    """A schedule's next tick."""

    schedule: str
    due: int  # epoch milliseconds

    @property
    def job_id(self) -> str:
        return f"{hashlib.sha256(self.schedule.encode()).hexdigest()[:24]}-{self.due}"


class TickStore:
    """Keeps the pending ticks in rq-scheduler's store."""

    def __init__(self, server: RedisServer, keys: Keys) -> None:
        class Job(rq.job.Job):
            redis_job_namespace_prefix = keys.tick

            def __init__(self, id: str | None = None, connection: Any = None, **_: object) -> None:
                super().__init__(id, connection, JSONSerializer)  # rq's default is pickle

        class Scheduler(rq_scheduler.Scheduler):  # type: ignore[misc]
            scheduled_jobs_key = keys.ticks
            job_class = Job

        self._server = server
        self._keys = keys
        self._scheduler = Scheduler
        self._redis = server.address.blocking_client()

    async def due_by(self, time: int) -> list[PendingTick]:
        jobs = self._scheduler(connection=self._redis).get_jobs
        return await self._run(lambda: [PendingTick(*job.args) for job in jobs(until=time // 1000)])

    async def replace(self, done: Collection[PendingTick], coming: Collection[PendingTick]) -> None:
        await self._run(lambda: self._write([tick.job_id for tick in done], coming))

    async def reconcile(self, coming: Collection[PendingTick]) -> None:
        """Makes the store hold exactly these ticks."""

        def repair() -> None:
            held = {id.decode() for id in self._redis.zrange(self._keys.ticks, 0, -1)}
            wanted = {tick.job_id: tick for tick in coming}
            self._write(held - wanted.keys(), [wanted[id] for id in wanted.keys() - held])

        await self._run(repair)

    def close(self) -> None:
        self._redis.close()

    def _write(self, drop: Collection[str], hold: Collection[PendingTick]) -> None:
        with self._redis.pipeline() as pipeline:
            scheduler = self._scheduler(connection=pipeline)
            for job_id in drop:
                scheduler.cancel(job_id)
                pipeline.delete(self._keys.tick + job_id)
            for tick in hold:
                due = datetime.fromtimestamp(tick.due // 1000, UTC)
                scheduler.enqueue_at(due, "stele.tick", *tick, job_id=tick.job_id)
            pipeline.execute()

    async def _run(self, work: Callable[[], T]) -> T:
        def attempt() -> T:
            try:
                return work()
            except BaseException:
                self._redis.connection_pool.disconnect()  # the shard may be elsewhere by now
                raise

        return await self._server.with_retries(lambda: asyncio.to_thread(attempt))
