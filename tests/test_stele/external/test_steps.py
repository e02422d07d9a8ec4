"""Python steps outside the sandbox get exact values, record their errors, and can be cancelled."""

from __future__ import annotations

import asyncio
import enum
import threading
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypedDict
from uuid import UUID

import msgspec
import pydantic
import pytest

from stele.external import PermanentError, TaskError, Worker, current_task
from stele.external.parameters import ParameterMismatch, Parameters
from stele_core.exact_json import Unencodable, encode
from tests.support.engine import PATIENCE, until
from tests.support.external import run_task, working
from tests.support.server import TOPICS, external

if TYPE_CHECKING:
    from fractions import Fraction


class Size(enum.Enum):
    LARGE = "large"


@dataclass
class Line:
    price: Decimal
    size: Size
    photo: bytes | None = None


class Address(TypedDict):
    moved: date


class Customer(pydantic.BaseModel):
    credit: Decimal


@dataclass
class Card:
    number: str


@dataclass
class Bank:
    iban: str


@dataclass
class Payment:
    method: Card | Bank
    fallback: Payment | None = None


class Point(NamedTuple):
    x: int
    y: float


def decode(annotation, value):
    def step(x): ...

    step.__annotations__["x"] = annotation
    return Parameters(step, {}).decode({"x": value})["x"]


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Decimal, Decimal("0.1000000000000000000000000001")),
        ("datetime", datetime(2030, 1, 31, 9, 0, 0, 1, UTC)),
        (timedelta, timedelta(days=0.5)),
        (UUID | None, UUID(int=7)),
        (UUID | None, None),
        (bytes, b"\xff\0"),
        (Path, Path("a/b")),
        (int, 2**64 + 1),
        ("list[Line]", [Line(Decimal("19.99"), Size.LARGE, b"\1")]),
        (dict[UUID, set[Size]], {UUID(int=1): {Size.LARGE}}),
        (Address, {"moved": date(2030, 1, 31)}),
        (Customer | None, Customer(credit=Decimal("1.10"))),
        (Point, Point(1, 0.1)),
        (Card | Bank, Card("4")),
        (Card | Bank, Bank("DE1")),
        (datetime | timedelta | None, timedelta(hours=1)),
        (datetime | timedelta | None, None),
        (dict[str, list[Card | Bank]], {"ada": [Bank("DE1"), Card("4")]}),
        (tuple[int, Card | Bank], (1, Bank("DE1"))),
        (Payment, Payment(Card("4"), Payment(Bank("DE1")))),
    ],
)
def test_a_value_comes_back_as_it_was_sent(annotation, value):
    decoded = decode(annotation, msgspec.json.decode(encode(value)))
    assert repr(decoded) == repr(value)


def test_the_forms_that_other_languages_send_are_decoded_too():
    line = decode(Line, {"price": 19.99, "size": "large", "photo": [0, 255]})
    assert line == Line(Decimal("19.99"), Size.LARGE, b"\0\xff")
    assert decode(Decimal, 9999999999999.99) == Decimal("9999999999999.99")
    assert decode(Decimal, 10**20 + 1) == 10**20 + 1
    assert decode(bytes, "AP8=") == b"\0\xff"
    assert repr(decode(Point, [2.0, 3])) == "Point(x=2, y=3.0)"


@pytest.mark.parametrize(
    ("annotation", "value", "words"),
    [
        (bool, "false", "Expected `bool`, got `str`"),
        (int, 1.5, "Expected `int`"),
        (bytes, [256], "Expected `bytes`"),
        (list[Line], [{"price": "cheap", "size": "large"}], r"x\[0\].price"),
        (Line | None, {"price": "1", "size": "large", "tax": 2}, "Line has no field for `x.tax`"),
        (Point, [1, 2, 3], "3 items"),
        (Customer, {}, "credit"),
        (Decimal, 99999999999999.99, "15 significant digits.* as a string"),
        (Decimal | int | None, 99999999999999.99, "15 significant digits"),
        (Line, {"price": 1e16, "size": "large"}, "`x.price` is a number of more than 15"),
        (Customer, {"credit": 99999999999999.99}, "Customer.credit is a number of more than 15"),
        (Card | Bank, {"cash": 1}, "Card has no field for `x.cash`; Bank has no field"),
        (list[Payment], [{"method": {"iban": 1}}], r"got `int` - at `x\[0\].method.iban`"),
        (Payment, {}, "method"),
        (threading.Thread, "text", "Thread"),
    ],
)
def test_a_value_that_does_not_fit_is_refused_by_name(annotation, value, words):
    with pytest.raises(ParameterMismatch, match=f"(?s)The parameter x .*{words}"):
        decode(annotation, value)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ({"rates": [1, float("nan")]}, r"it.rates\[1\] is nan"),
        (Point(1, float("-inf")), r"it\[1\] is -inf"),
        ({Size.LARGE: "a", "large": "b"}, "two keys that are both 'large'"),
        ({1: "a"}, "the key 1"),
        ([datetime(2030, 1, 31)], "no time zone"),
        (Decimal("NaN"), "Decimal NaN"),
        (["\ud800"], r"it\[0\] has a lone surrogate"),
        (Line(Decimal(1), object()), "it.size is of type object"),
        ({"pin": pydantic.SecretStr("1234")}, "it.pin is of type SecretStr"),
    ],
)
def test_what_json_would_change_is_refused_by_name(value, words):
    with pytest.raises(Unencodable, match=words):
        encode(value, "it")


async def test_an_annotation_that_cannot_be_read_stops_the_worker_at_its_start(site):
    worker = Worker(site.url)

    @worker.activity("t:app/api.act")
    def act(share: Fraction): ...

    with pytest.raises(TypeError, match=r"parameter share of .*Fraction"):
        await worker.serve()


async def test_a_step_gets_its_params_by_their_annotations(engine, site):
    await engine.start(external("double", "price: string; times: option<u8>", max_retries=3))
    worker, calls = Worker(site.url), []

    class Times(enum.IntEnum):
        TWICE = 2

    @worker.activity("t:app/api.double")
    def double(price: Decimal, times: Times = None) -> Fraction:
        calls.append(price)
        return price * times if times else {"ratio": float("nan")}

    async with working(worker):
        assert await engine.call("double", Decimal("19.99"), 2) == {"ok": "39.98"}
        assert "result.ratio is nan" in (await engine.call("double", "1", None))["err"]
        assert "parameter price" in (await engine.call("double", "free", 2, id="run"))["err"]
    assert len(calls) == 2
    assert await engine.events(kind="attempt_failed") == []


class Abort(BaseException):
    pass


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_base_exception_fails_the_task_and_the_worker_goes_on(engine, site, is_async):
    await engine.deploy(TOPICS)
    errors = {
        "Abort: stop": Abort("stop"),
        "SystemExit: 3": SystemExit(3),
        "KeyboardInterrupt": KeyboardInterrupt(),
        "GeneratorExit": GeneratorExit(),
        "CancelledError": asyncio.CancelledError(),
    }

    def plain(task):
        raise errors[task.variables["error"]]

    async def awaited(task):
        plain(task)

    worker = Worker(site.url)
    worker.topic("resize")(awaited if is_async else plain)
    async with working(worker):
        for message in errors:
            assert await run_task(engine, "resize", error=message) == {"err": message}


async def test_every_attempt_records_its_cause_and_its_traceback(engine, site):
    await engine.deploy(TOPICS)
    worker = Worker(site.url)

    @worker.topic("resize", retries=1)
    def resize(task):
        try:
            return task.variables["plan"]
        except KeyError as error:
            raise ValueError("no plan") from error

    @worker.topic("mail")
    def mail(task):
        raise PermanentError("x" * 40_000) if task.variables else TaskError([float("inf")])

    async with working(worker):
        outcome = await run_task(engine, "resize", id="run")
        assert await run_task(engine, "mail", large=True) == {"err": "x" * 40_000}
        assert (
            "TaskError cannot be sent: error[0] is inf" in (await run_task(engine, "mail"))["err"]
        )
    assert outcome == {"err": "no plan (caused by KeyError: 'plan')"}
    stacks = [event["stack"] for event in await engine.events() if "stack" in event]
    assert len(stacks) == 2
    for stack in stacks:
        assert 'task.variables["plan"]' in stack and stack.endswith("ValueError: no plan")
        assert "external/steps.py" not in stack.replace("test_python_steps.py", "")


@pytest.mark.parametrize("cause", ["cancel", "lapse"])
async def test_a_step_that_has_lost_its_task_is_told_long_before_a_heartbeat(engine, site, cause):
    await engine.deploy(TOPICS)
    worker, seen = Worker(site.url, lock_duration_ms=3_600_000, concurrency=2), []

    @worker.topic("resize")
    def resize(task):
        seen.append("began")
        if task.wait_cancelled(PATIENCE):
            seen.append("thread saw it")
        return {"partial": True}

    @worker.topic("mail")
    async def mail(_):
        seen.append("began")
        try:
            await asyncio.sleep(PATIENCE)
        finally:
            seen.append(f"coroutine stopped: {current_task().cancelled}")

    async with working(worker):
        for topic in "resize", "mail":
            await engine.client.submit(f"topic:{topic}", id=topic)
        await until(lambda: len(seen) == 2)
        worker.stop()
        if cause == "cancel":
            await engine.cancel("resize")
            await engine.cancel("mail")
        else:
            await engine.skip_time()
    assert sorted(seen[2:]) == ["coroutine stopped: True", "thread saw it"]
    assert (await engine.status("resize")).get("outcome_kind") != "ok"


async def test_a_step_is_stopped_when_its_lock_runs_out_with_the_server_away(engine, site):
    await engine.deploy(TOPICS)
    worker, stopped = Worker(site.url, lock_duration_ms=400), asyncio.Event()

    @worker.topic("mail")
    async def mail(_):
        try:
            await site.server.drain(0.01)
            await asyncio.sleep(PATIENCE)
        finally:
            stopped.set()

    async with working(worker):
        await engine.client.submit("topic:mail")
        await asyncio.wait_for(stopped.wait(), PATIENCE / 2)


async def test_an_async_step_that_blocks_its_loop_keeps_its_lock(engine, site):
    await engine.deploy(TOPICS)
    worker, go = Worker(site.url, lock_duration_ms=900), threading.Event()

    @worker.topic("mail")
    async def mail(_):
        go.wait(PATIENCE)

    serving = asyncio.create_task(asyncio.to_thread(worker.run))
    try:
        await engine.client.submit("topic:mail", id="run")
        await engine.reach(state="running")
        first_end = (await engine.read.execution("run")).due
        await until(lambda: site.journal.now() > first_end + 50)
        go.set()
        assert await engine.outcome() == {"ok": {}}
    finally:
        go.set()
        worker.stop()
        await serving
    assert await engine.events(kind="abandoned") == []
