"""Each argument of the Python client means what was written, or is refused by name."""

import math
import time
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pytest

from stele import AsyncClient
from tests.support.apps import API, HANG, activity
from tests.support.engine import KEYS

ECHO = activity("echo", "(value) => value", "value: json")
F = f"{API}.echo"


async def test_values_arrive_exactly(engine):
    size = activity("bytes", "(data) => Array.from(data)", "data: list<u8>")
    await engine.start(ECHO, size)
    assert await engine.client.call(f"{API}.bytes", [b"\x00\xffa"]) == [0, 255, 97]
    for sent, received in [
        (Decimal("19.990"), "19.990"),
        (
            datetime(2030, 1, 31, 9, tzinfo=timezone(timedelta(hours=-5))),
            "2030-01-31T09:00:00-05:00",
        ),
        ({"b", "a"}, ["a", "b"]),
        (0.1 + 0.2, 0.30000000000000004),
    ]:
        assert await engine.client.call(F, [sent]) == received


@pytest.mark.parametrize("number", [2**63, -(2**64), 10**30])
async def test_a_huge_integer_is_stored_exactly(engine, number):
    await engine.deploy(ECHO)
    await engine.worker(0)
    await engine.submit("echo", number)
    assert bytes((await engine.read.history("run")).created.params) == b"[%d]" % number


@pytest.mark.parametrize(
    ("params", "problem"),
    [
        ([{"total": math.nan}], r"params\[0\].total is nan"),
        ([-math.inf], r"params\[0\] is -inf"),
        ([Decimal("NaN")], r"params\[0\] is the Decimal NaN"),
        ([datetime(2030, 1, 1)], "no time zone"),
        ([{1: "a"}], "has the key 1"),
        ([object()], "of type object"),
        ([10**5000], "params holds an integer of more digits"),
        ("Ada", r"of type str. To pass one value, write \[value\]"),
        (b"Ada", "of type bytes"),
        ({1, 2}, "of type set"),
        (7, "of type int"),
    ],
    ids=lambda it: type(it).__name__,
)
async def test_a_value_that_would_change_is_refused_and_nothing_is_sent(engine, params, problem):
    with pytest.raises(TypeError, match=problem):
        await engine.client.submit_many(F, [[1], params])
    assert not await engine.redis.exists(KEYS.invocations)


async def test_an_answer_is_held_to_the_same(engine):
    with pytest.raises(TypeError, match=r"outcome.ok is nan"):
        await engine.client.stub("run", {"ok": math.nan})


async def test_at_means_what_was_written(engine):
    await engine.start(ECHO)
    year_2100 = 4_102_444_800
    for number, at in enumerate(
        [year_2100, year_2100 + 0.0, datetime(2100, 1, 1, tzinfo=UTC), "2099-12-31T19:00:00-05:00"]
    ):
        await engine.submit("echo", 1, id=f"run-{number}", at=at)
        assert (await engine.read.execution(f"run-{number}")).due == year_2100 * 1000
    for id, at in ("seconds", time.time() + 43_200), ("delay", timedelta(days=0.5)):
        await engine.submit("echo", 1, id=id, at=at)
        run = await engine.read.execution(id)
        assert round((run.due - run.created) / 3_600_000) == 12


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"at": 60}, "For a delay, pass a timedelta"),
        ({"at": 20300131}, "for a date, a datetime"),
        ({"at": 1_900_000_000_000}, "looks like milliseconds"),
        ({"at": math.nan}, "no likely time"),
        ({"at": "2030-01-31T09:00:00"}, "needs a time zone"),
        ({"at": "tomorrow"}, "Write it as"),
        ({"at": date(2030, 1, 31)}, "of type date"),
        ({"at": timedelta.max}, "years 1 to 9999"),
        ({"timeout": 1_900_000_000.5}, "looks like a time"),
        ({"timeout": math.nan}, "is nan"),
        ({"timeout": "30"}, "of type str"),
        ({"id": 1.5}, "id must be a string"),
    ],
)
async def test_a_doubtful_argument_is_refused_before_anything_is_sent(arguments, problem):
    client = AsyncClient("unix:///nowhere")
    with pytest.raises((TypeError, ValueError), match=problem):
        await (client.submit if "at" in arguments else client.call)(F, [1], **arguments)


async def test_a_timeout_leaves_the_execution_running(engine):
    await engine.start(HANG, ECHO)
    id = UUID(int=7)
    with pytest.raises(TimeoutError, match=f"{id} had no reply in 0.002 s"):
        await engine.client.call(f"{API}.hang", id=id, timeout=timedelta(milliseconds=2))
    await engine.reach(str(id), state="running")
    assert await engine.client.call(F, [1], timeout=math.inf) == 1
