"""`Engine` with a Python app, whose code runs in this process."""

import asyncio
import logging
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from unittest.mock import Mock, patch

import pytest
import redis

import stele
from stele.testing import BadMock, Engine, Failed, Rejected, Unfinished
from tests.support.shell import ROOT

app = stele.App("store")
START = datetime(2031, 1, 1, tzinfo=UTC)


@dataclass
class Receipt:
    amount: Decimal
    thread: int = 0


class Declined(Exception):
    pass


def fee() -> Decimal:
    return Decimal(0)


@app.activity(raises=[Declined], retries=1)
def charge(amount: Decimal, currency: str = "EUR") -> Receipt:
    print("charging")
    logging.getLogger("store").info("in %s", currency)
    if amount > 100:
        raise Declined(int(amount))
    return Receipt(1 / amount * amount * amount + fee(), threading.get_ident())


@app.activity(timeout=0.05, retries=0)
async def hang() -> None:
    await asyncio.Event().wait()


@app.activity
async def meet(name: str) -> str:
    await app.barrier.wait()
    return name


@app.on_start
async def make_barrier():
    app.barrier = asyncio.Barrier(2)


@app.activity
def delegate(amount: Decimal) -> Receipt:
    return charge.start(amount).result()


@app.workflow
async def checkout(amount: Decimal) -> tuple[Receipt, datetime]:
    print("waiting")
    await asyncio.sleep(3 * 86400)
    return await charge(amount), datetime.now(UTC)


@app.workflow
async def together() -> list[str]:
    return list(await asyncio.gather(meet("a"), meet("b")))


@app.workflow
async def through_the_sandbox() -> str:
    return await stele.call("shop:orders/flow.checkout", "A-17", 2)


def test_values_are_typed_and_code_runs_on_the_tests_thread(stele_engine):
    with patch(f"{__name__}.fee", return_value=Decimal(1)):
        run = stele_engine.run(charge, Decimal(2), currency="USD")
    assert run.result() == Receipt(Decimal(3), threading.get_ident())
    assert run.logs == ["charging", "in USD"]
    with pytest.raises(Declined) as declined:
        stele_engine.run("charge", Decimal(101)).result()
    assert declined.value.args == (101,)

    run = stele_engine.run(charge.options(id="zero"), Decimal(0))
    with pytest.raises(Unfinished, match="DivisionByZero"):
        run.result()
    stele_engine.advance(seconds=1)
    with pytest.raises(Failed, match="zero failed") as failed:
        run.result()
    assert "1 / amount" in failed.value.traceback
    with pytest.raises(TypeError, match="not an activity or a workflow"):
        stele_engine.run(fee)


@pytest.mark.stele(app, now=START)
async def test_the_clock_drives_sleep_and_async_activities_overlap(stele_engine, capsys):
    run = stele_engine.run(checkout, Decimal(2))
    stele_engine.advance(days=2)
    assert run.state == "waiting"
    stele_engine.advance(days=5)
    assert run.result()[1] == START + timedelta(days=3)
    assert run.logs == ["waiting"]
    assert capsys.readouterr().out.count("waiting") == 1
    assert stele_engine.run(together).result() == ["a", "b"]
    with pytest.raises(Failed, match="timed_out"):
        stele_engine.run(hang).result()
    assert (await (await charge.astart(Decimal(2))).result()).amount == 2


def test_mocks_use_python_values(stele_engine):
    mock = stele_engine.mock(charge, Mock(side_effect=[OSError(), Receipt(Decimal(7)), Declined()]))
    run = stele_engine.run(checkout, Decimal(2))
    stele_engine.advance(days=4)
    assert run.result()[0] == Receipt(Decimal(7))
    mock.assert_called_with(Decimal(2), "EUR")
    with pytest.raises(Declined):
        stele_engine.run(charge, Decimal(2)).result()

    stele_engine.mock(hang, Mock())
    assert stele_engine.run(hang).result() is None
    stele_engine.mock(charge, lambda *_: "paid")
    with pytest.raises(BadMock, match=r"store\.charge does not fit"):
        stele_engine.run(charge, Decimal(2))
    stele_engine.mock(charge, lambda: None)
    with pytest.raises(TypeError, match="positional"):
        stele_engine.run(charge, Decimal(2))


def test_start_goes_to_the_engine_from_any_thread():
    connection = app.connection
    with Engine(app, now=START) as engine, ThreadPoolExecutor(4) as threads:
        started = threads.submit(checkout.options(id="one").start, Decimal(2)).result()
        assert [run.id for run in engine.runs(checkout)] == ["one"]
        with pytest.raises(TimeoutError, match="call advance"):
            started.result(5)
        with pytest.raises(Rejected, match="other params"):
            checkout.options(id="one").start(Decimal(3)).accepted()
        later = charge.options(at=timedelta(hours=1)).start(Decimal(2))
        assert later.status()["state"] == "scheduled"
        engine.advance(days=3)
        assert checkout.get("one").result()[0].amount == later.result().amount == 2

        amounts = [Decimal(1), Decimal(2), Decimal(4), Decimal(5)]
        results = threads.map(lambda amount: delegate.start(amount).result().amount, amounts)
        assert list(results) == amounts
        cancelled = checkout.start(Decimal(2))
        cancelled.cancel()
        with pytest.raises(Failed, match="cancelled"):
            cancelled.result()
    assert app.connection is connection


def test_nothing_reaches_the_real_redis_unless_it_is_named(url, monkeypatch):
    monkeypatch.setenv("STELE_REDIS_URL", url)
    other = stele.App("other")

    @other.activity
    def refund() -> None: ...

    with stele.Client() as earlier, stele.Client(url) as named, redis.Redis.from_url(url) as real:
        with Engine(app):
            for call in refund.start, lambda: earlier.submit("other.refund"):
                with pytest.raises(stele.Unreachable, match="Give the Engine every app"):
                    call()
            assert real.xlen("{stele}:invocations") == 0
            named.submit("other.refund")
        earlier.submit("other.refund")
        assert real.xlen("{stele}:invocations") == 2


def test_an_app_calls_a_sandboxed_folder():
    with Engine(app, ROOT / "examples/saga") as engine:
        run = engine.run(through_the_sandbox)
        engine.advance(minutes=5)
        assert run.result() == "shipped, boxes: 1"


STOPS = """
import asyncio, stele
from stele.testing import Engine

app = stele.App("stops")

@app.workflow
async def flow(number: int) -> int:
    breakpoint()
    return number

with Engine(app, timeout=1) as engine:
    run = engine.run(flow, 20)
    print("result", run.result(), run.logs)
"""


def test_a_breakpoint_stops_the_engines_timeout(tmp_path):
    (script := tmp_path / "stops.py").write_text(STOPS)
    typed = "p number + 1\n!import time; time.sleep(1.2)\ncontinue\n"
    done = subprocess.run([sys.executable, script], input=typed, capture_output=True, text=True)
    assert "(Pdb) 21\n" in done.stdout, done.stderr
    assert "result 20 []" in done.stdout, done.stderr


def test_calls_that_are_written_by_habit_work_or_name_the_mend(stele_engine):
    before = stele_engine.now
    stele_engine.advance(timedelta(hours=1))
    stele_engine.advance(60)
    assert stele_engine.now - before == timedelta(minutes=61)
    with pytest.raises(TypeError, match=r"use run\.published_state"):
        stele_engine.run(charge, Decimal(2)).state()
    with pytest.raises(TypeError, match=r"first call \.options\(id=\.\.\.\)"):
        charge.start(Decimal(2), id="one")
