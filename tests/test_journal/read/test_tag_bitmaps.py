"""Lists by several tags, with a test playing the worker."""

import asyncio
import random

import pytest
from msgspec.structs import replace

from journal.model.events import Outcome
from journal.model.keys import TAG_BLOCK_BITS
from journal.model.transitions import (
    Append,
    Create,
    EndAttempt,
    Publication,
    PurgeExpired,
    Requester,
    Retry,
    RunRequest,
    SendMessage,
)
from journal.read import tag_bitmaps
from journal.read.listing import FAILED, OPEN, Filter
from tests.support.engine import KEYS
from tests.support.transitions import FakeWorker, new_execution

KINDS = "ok", "err", "cancelled", "timed_out"
OUTCOMES = {
    (): {*KINDS, None},
    ("ok", OPEN): {"ok", None},
    ("err",): {"err", "cancelled", "timed_out"},
    (FAILED,): {"err", "timed_out"},
    ("timed_out",): {"timed_out"},
}
TAGS = ("a=0", "b=1"), ("a=1", "b=0", "c=1"), ("a=0", "a=0"), ("a=0", "a=1"), ("a=0", "d=0")


async def create(engine, news):
    steps = [Create(new, Requester(), 0) for new in news]
    await asyncio.gather(*map(engine.journal.first.send, steps))


async def change_at_random(engine, choose, news):
    """Tags the executions again and ends most. Some are then retried, or begin another run."""
    send = engine.journal.first.send
    leases = await FakeWorker(engine).claim(workflow=len(news))
    for lease in choose.sample(leases, len(leases)):
        held = {"id": lease.id, "token": lease.token}
        added = [(choose.choice("abc"), choose.choice("01")) for _ in range(choose.randrange(3))]
        await send(Append(**held, publication=Publication(1, tags=added or None)))
        if choose.random() < 0.2:
            continue
        await send(EndAttempt(**held, result=Outcome(choose.choice(KINDS), '{"ok":1}')))
        if choose.random() < 0.15:
            assert await send(Retry(lease.id, len(await engine.events(lease.id)))) == "reopened"
        elif choose.random() < 0.15:
            start = RunRequest(news[lease.id], "[]")
            await send(SendMessage(lease.id, "Ping", "{}", {}, Requester(), 0, start=start))


async def assert_every_filter_agrees(engine, ids):
    listing = engine.journal.listing
    everything = sorted(await engine.read.executions(ids), key=lambda found: -found.order)
    middle = everything[-10].order // 1000, everything[5].order // 1000
    for tags in TAGS:
        for outcomes, kinds in OUTCOMES.items():
            for functions, (since, until) in (((), (None, None)), (("f",), middle), ((), middle)):
                expected = [
                    found.id
                    for found in everything
                    if set(tags)
                    <= {f"{name}={value}" for name, value in (found.tags or {}).items()}
                    and found.outcome in kinds
                    and found.name in (functions or "fg")
                    and (since is None or since <= found.order // 1000 < until)
                ]
                wanted = Filter(functions, outcomes, since, until, tags)
                assert [found.id async for found in listing.each(wanted, page_size=4)] == expected
                assert await listing.count(wanted) == len(expected)


@pytest.mark.parametrize("at_once", [2, 1000])
async def test_a_list_by_several_tags_agrees_with_looking_at_them_all(engine, monkeypatch, at_once):
    monkeypatch.setattr(tag_bitmaps, "_BLOCKS_AT_ONCE", at_once)
    monkeypatch.setattr(tag_bitmaps, "_BITS_AT_ONCE", at_once)
    monkeypatch.setattr(tag_bitmaps, "_RECENT_BLOCKS", at_once)
    choose = random.Random(at_once)
    news = {}
    for number in range(120):
        tags = {name: choose.choice("01") for name in choose.sample("abc", choose.randrange(4))}
        new = new_execution(f"run-{number}", "workflow", choose.choice("fg"))
        news[new.id] = replace(new, tags=tags or None)
        await create(engine, [news[new.id]])
        # As if others had come and gone, so that these are spread over many blocks.
        await engine.redis.hincrby(KEYS.meta, "tag_slots", choose.randrange(TAG_BLOCK_BITS // 8))
    await change_at_random(engine, choose, news)
    await assert_every_filter_agrees(engine, list(news))

    while await engine.journal.first.send(PurgeExpired(0)) == "more":
        pass
    await assert_every_filter_agrees(engine, list(news))


async def test_common_tags_that_are_disjoint_are_intersected_without_reading_executions(engine):
    halves = {"plan": "pro", "region": "eu"}, {"plan": "free", "region": "us"}
    news = [replace(new_execution(f"run-{n}"), tags=halves[n % 2]) for n in range(1100)]
    await create(engine, news)
    listing = engine.journal.listing
    assert await listing.count(Filter(tags=("plan=pro", "region=eu"))) == 550

    async def sorted_set_calls():
        stats = await engine.redis.info("commandstats")
        return sum(found["calls"] for name, found in stats.items() if "cmdstat_z" in name)

    before = await sorted_set_calls()
    assert await listing.page(Filter(tags=("plan=pro", "region=us")), 50) == []
    assert await sorted_set_calls() == before + 1  # for the newest blocks


async def test_a_page_that_the_newest_blocks_fill_reads_no_whole_bitmap(engine, monkeypatch):
    monkeypatch.setattr(tag_bitmaps, "_RECENT_BLOCKS", 2)
    for number in range(4):
        await create(engine, [replace(new_execution(f"run-{number}"), tags={"a": "1", "b": "1"})])
        await engine.redis.hincrby(KEYS.meta, "tag_slots", TAG_BLOCK_BITS)
    await engine.redis.config_resetstat()
    page = await engine.journal.listing.page(Filter(tags=("a=1", "b=1")), 2)
    assert [found.id for found in page] == ["run-3", "run-2"]
    assert "cmdstat_hscan" not in await engine.redis.info("commandstats")
