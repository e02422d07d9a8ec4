import random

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
                x.id
                for x in everything
                if x.outcome in matching
                and x.name.rpartition(".")[2] in names
                and since <= x.order // 1000 < until
            ]
            assert [x.id async for x in listing.each(wanted, page_size=3)] == expected
            assert await listing.count(wanted) == len(expected)
    assert await listing.page(Filter(), 7, after="run-50") == everything[40:47]


async def test_endings_are_counted_by_function_outcome_duration_and_minute(engine):
    await engine.start(activity("one", FAIL, "n: u8", "result<u8, string>", max_retries=0))
    for n in 0, 0, 1, 2:
        await engine.call("one", n)
    [(name, totals)] = (await engine.journal.statistics.totals()).items()
    assert (name, totals.outcomes) == (f"{API}.one", {"ok": 2, "err": 1, "uncategorized": 1})
    assert totals.durations.total() == 4
    assert totals.durations.keys() <= set(statistics.BOUNDS)
    took = [x.ended - x.created async for x in engine.journal.listing.each(Filter())]
    assert totals.seconds == sum(took) / 1000
    minutes = await engine.journal.statistics.minutes(await engine.read.time(), 90)
    assert (len(minutes), sum(m.ok for m in minutes), sum(m.failed for m in minutes)) == (90, 2, 2)
