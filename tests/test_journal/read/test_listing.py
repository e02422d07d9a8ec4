import asyncio
import random

import pytest

from journal.read import listing as listing_module
from journal.read import statistics
from journal.read.listing import OPEN, Filter
from tests.support.apps import API, HANG, activity

FAIL = "(n) => { if (n == 1) throw 'no'; return n == 2 ? 'wrong type' : n }"
NAMES = "one", "two", "three"


async def test_every_filter_and_page_agrees_with_looking_at_them_all(engine):
    entries = [activity(name, FAIL, "n: u8", "result<u8, string>", max_retries=0) for name in NAMES]
    await engine.start(*entries, HANG, concurrency=32)
    choose, ids = random.Random(1), []
    for n in range(90):
        ids.append(id := f"run-{n}")
        if n % 10:
            await engine.call(choose.choice(NAMES), choose.randrange(3), id=id)
        else:
            await engine.submit("hang", id=id)
    everything, listing = await engine.read.executions(ids[::-1]), engine.journal.listing
    kinds = {"ok": {"ok"}, "err": {"err", "uncategorized"}, "uncategorized": {"uncategorized"}}
    since, until = everything[70].order // 1000, everything[10].order // 1000
    for outcome, matching in {**kinds, OPEN: {None}}.items():
        for glob, names in ("*", (*NAMES, "hang")), ("*.t*", NAMES[1:]), ("[", ()):
            wanted = Filter((glob,), (outcome,), since, until)
            expected = [
                each.id
                for each in everything
                if each.outcome in matching
                and each.name.rpartition(".")[2] in names
                and since <= each.order // 1000 < until
            ]
            assert [each.id async for each in listing.each(wanted, page_size=3)] == expected
            assert await listing.count(wanted) == len(expected)
    assert await listing.page(Filter(), 7, after="run-50") == everything[40:47]


@pytest.mark.parametrize("quick", [0, 10_000])
async def test_filters_on_the_end_combine_with_all_others(engine, monkeypatch, quick):
    monkeypatch.setattr(listing_module, "MAX_QUICK_CANDIDATES", quick)
    monkeypatch.setattr(listing_module, "_CANDIDATES_AT_ONCE", 4)
    await engine.start(activity("one", FAIL, "n: u8", "result<u8, string>", max_retries=0), HANG)
    ids = ["long", *(f"run-{n}" for n in range(40))]
    await engine.submit("hang", id="long")
    for wave in range(0, 40, 10):  # each ends in a few batches, so many share an end
        numbers = range(wave, wave + 10)
        fields = [{"id": f"run-{n}", "tags": f'{{"fourth": "{n % 4}"}}'} for n in numbers]
        calls = [{"function": f"{API}.one", "params": f"[{n % 3}]"} for n in numbers]
        await asyncio.gather(*(engine.send(**a, **b) for a, b in zip(calls, fields, strict=True)))
    await engine.cancel("long")
    await engine.outcome("long")
    everything = await engine.read.executions(ids)
    everything.sort(key=lambda each: (each.ended, each.id), reverse=True)
    listing = engine.journal.listing
    low, high = everything[25].ended, everything[5].ended
    start = everything[15].order // 1000
    cases = {
        Filter(ended_since=low): lambda each: each.ended >= low,
        Filter(ended_until=high): lambda each: each.ended < high,
        Filter(outcomes=("err",), ended_since=0): lambda each: each.error,
        Filter(("*.hang",), ended_since=low): lambda each: each.id == "long",
        Filter(until=start, ended_since=low): lambda each: (
            each.order // 1000 < start and each.ended >= low
        ),
        Filter(tags=("fourth=1",), ended_since=low): lambda each: (
            each.tags == {"fourth": "1"} and each.ended >= low
        ),
    }
    for wanted, matches in cases.items():
        expected = [each.id for each in everything if matches(each)]
        assert [each.id async for each in listing.each(wanted, page_size=3)] == expected
        assert [each.id async for each in listing.each(wanted, expected[0])] == expected[1:]
        assert await listing.count(wanted) == len(expected)
    estimate = await listing.estimate(Filter(since=1, ended_since=1), max_candidates=4)
    assert 4 <= estimate.at_least < 41 <= estimate.at_most


async def test_endings_are_counted_by_function_outcome_duration_and_minute(engine):
    await engine.start(activity("one", FAIL, "n: u8", "result<u8, string>", max_retries=0))
    for n in 0, 0, 1, 2:
        await engine.call("one", n)
    [(name, totals)] = (await engine.journal.statistics.totals()).items()
    assert (name, totals.outcomes) == (f"{API}.one", {"ok": 2, "err": 1, "uncategorized": 1})
    assert totals.durations.total() == 4
    assert totals.durations.keys() <= set(statistics.BOUNDS)
    took = [each.ended - each.created async for each in engine.journal.listing.each(Filter())]
    assert totals.seconds == sum(took) / 1000
    minutes = await engine.journal.statistics.minutes(await engine.read.time(), 90)
    assert (len(minutes), sum(m.ok for m in minutes), sum(m.failed for m in minutes)) == (90, 2, 2)
