"""Schedules and options with workflows that continue as new, in the test kit."""

import asyncio
from dataclasses import dataclass
from datetime import UTC, datetime

import pytest

import stele
from stele.testing import Engine

app = stele.App("watch")


@dataclass
class Ping:
    pass


@app.workflow(cron="0 * * * *")
async def patrol(laps: int = 3) -> None:
    await asyncio.sleep(50 * 60)
    if laps > 1:
        stele.continue_as_new(laps - 1)


@app.workflow(messages=[Ping])
async def listen() -> None:
    await stele.receive(Ping)


@app.workflow
async def misuses_key(as_step: bool) -> None:
    keyed = listen.options(key="once")
    await (keyed() if as_step else keyed.astart())


@app.activity(concurrency=1)
def index(text: str) -> str:
    indexed.append(text)
    return text


indexed = []


@pytest.fixture(scope="module")
def engine():
    with Engine(app, now=datetime(2040, 1, 1, 0, 30, tzinfo=UTC)) as engine:
        yield engine


def test_a_schedule_skips_its_ticks_until_the_last_run_has_ended(engine):
    engine.advance(hours=3.25)  # to 03:45; the tick of 01:00 took until 03:30
    assert [run.state for run in engine.runs(patrol)] == ["finished"]
    engine.advance(minutes=30)
    assert [run.state for run in engine.runs(patrol)] == ["finished", "waiting"]


def test_a_higher_priority_starts_first(engine):
    indexed.clear()
    for priority in 0, -1, 5:
        index.options(priority=priority, at=engine.now.timestamp() + 1).start(str(priority))
    engine.advance(seconds=2)
    assert indexed == ["5", "0", "-1"]


def test_a_debounce_merges_calls_from_run_and_from_start(engine):
    indexed.clear()
    debounced = index.options(debounce_key="doc", debounce_ms=1000)
    first = engine.run(debounced, "a")
    engine.advance(milliseconds=600)
    second = debounced.start("b")
    third = engine.run(debounced, "c")
    engine.advance(milliseconds=600)
    assert indexed == []
    engine.advance(milliseconds=600)
    assert (first.result(), second.result(), third.result(), indexed) == ("c", "c", "c", ["c"])


def test_a_key_is_refused_by_every_start_that_would_ignore_it(engine):
    keyed = listen.options(key="once")
    for start in keyed.start, lambda: engine.run(keyed):
        with pytest.raises(TypeError, match="key is for start_or_send"):
            start()
    for as_step in True, False:
        with pytest.raises(stele.Failed, match="key is for start_or_send"):
            engine.run(misuses_key, as_step).result()
