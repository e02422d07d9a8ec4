"""Runs jobs and faults together, then stops the faults and waits for all work to finish."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import redis

from scripts.chaos_run import expected, messages
from scripts.chaos_run.evidence import Evidence
from scripts.chaos_run.fleet import Fleet
from scripts.chaos_run.plan import PYTHON_API, Fault, Job
from scripts.chaos_run.producer import Producer, Stuck
from scripts.chaos_run.witness import witness

ROUND_SECONDS = 0.6  # the minimum; a round is one fault and its share of the jobs
MAX_UNANSWERED = 1500
LAST_RETRIES = 3  # a retry may have to be repeated if a fault failed a step early


async def run(
    folder: Path, jobs: list[Job], faults: list[Fault], announce: Callable[[Fault], None]
) -> Evidence:
    evidence = Evidence()
    async with contextlib.AsyncExitStack() as stack:
        fleet = Fleet(folder, await stack.enter_async_context(witness(evidence.effects)))
        stack.push_async_callback(fleet.close)
        await fleet.start()
        producer = Producer(fleet.servers, evidence)
        stack.push_async_callback(producer.close)
        try:
            await _storm(fleet, producer, jobs, faults, announce)
            await producer.catch_up(0)
            await producer.await_stragglers()
            for _ in range(LAST_RETRIES):
                if await producer.has_failures_to_retry():
                    await fleet.retry_failures()
                    await producer.await_stragglers()
        except* Stuck:
            evidence.complaints.append("the fleet stopped answering")
        evidence.complaints += await fleet.retire()
        evidence.failovers = fleet.servers.failovers
        evidence.children_killed = fleet.children_killed
        port = await fleet.servers.primary()
        with redis.Redis("127.0.0.1", port, protocol=2, decode_responses=True) as client:
            evidence.gather(client)
    return evidence


async def _storm(
    fleet: Fleet,
    producer: Producer,
    jobs: list[Job],
    faults: list[Fault],
    announce: Callable[[Fault], None],
) -> None:
    rounds = len(faults) + 1  # the first has no fault, so that every fault finds work in flight
    async with asyncio.TaskGroup() as group:
        for number, fault in enumerate([None, *faults]):
            await producer.catch_up(MAX_UNANSWERED)
            if fault:
                await fleet.reserve(fault)
            share = jobs[number * len(jobs) // rounds : (number + 1) * len(jobs) // rounds]
            for place, job in enumerate(share):
                group.create_task(_after(ROUND_SECONDS * place / len(share), producer, job))
            await asyncio.sleep(ROUND_SECONDS / 2)
            if fault:
                announce(fault)
                group.create_task(fleet.strike(fault))
            await asyncio.sleep(ROUND_SECONDS / 2)


async def _after(seconds: float, producer: Producer, job: Job) -> None:
    await asyncio.sleep(seconds)
    await producer.send(job)


def figures(evidence: Evidence) -> dict[str, int]:
    """Count the work that was done, and how much of it the faults disturbed."""
    records = evidence.records.values()
    events = Counter(event["event"] for record in records for event in record.events)
    functions = [record.events[0]["function"] for record in records]
    return {
        "invocations": len(evidence.accepted),
        "executions": len(records),
        "of them in Python": sum(name.startswith(PYTHON_API) for name in functions),
        "side effects": len(evidence.effects),
        "cancelled": sum(expected.is_cancelled(record.outcome or {}) for record in records),
        "leases taken back": events["abandoned"],
        "failovers": evidence.failovers,
        "children killed": evidence.children_killed,
        "retried": sum(bool(record.all("retried")) for record in records if not record.parent),
        "deadlines missed": sum(record.outcome == {"ok": "timed out"} for record in records),
        "messages received": sum(map(len, messages.received(evidence).values())),
        "messages rejected": sum(map(len, messages.rejected(evidence).values())),
        "continued as new": sum(map(expected.has_continued, records)),
        "moved to new code": events["upgraded"],
        "kept on old code": events["stayed"],
    }
