"""`stele.testing`, as its users meet it."""

import signal
import sys
import threading
from datetime import timedelta
from unittest.mock import AsyncMock, Mock, call

import psutil
import pytest

from stele.testing import BadMock, Engine, Err, Failed, Rejected, Unfinished
from tests.support.apps import (
    ADD,
    ASK,
    HANG,
    START,
    activity,
    entry,
    realm,
    stub,
    workflow,
    write_app,
)
from tests.support.shell import ROOT

DAY = 86_400_000
PAYMENTS = ROOT / "examples/payments"


@pytest.mark.stele("../../../examples/payments")
def test_a_timer_races_a_stub_and_a_mocked_activity_needs_no_secrets(stele_engine):
    post = stele_engine.mock("gateway.post", Mock(return_value="h1"))
    ignored, approved, refused = (stele_engine.run("purchase", 500_00) for _ in range(3))
    stele_engine.advance(days=2, milliseconds=-1)
    assert ignored.state == "waiting"
    with pytest.raises(Unfinished, match=r"(?s)n:approval, due in 0:00:00.001,.*people.approve"):
        ignored.result()

    approved.stub("approval", {"by": "Ada"})
    assert (approved.result(), approved.logs) == ("h1", ["Approved by Ada"])
    stele_engine.stub(f"{refused.id}.n:approval_1", Err("too dear"))
    assert refused.outcome() == {"err": "too dear"}
    stele_engine.advance(milliseconds=1)
    with pytest.raises(Failed, match="nobody approved it in time"):
        ignored.result()
    assert post.call_args == call("/holds/h1/void", {})
    with pytest.raises(Rejected, match="Nothing waits for an answer"):
        stele_engine.stub("approve", {"by": "Bo"})

    cancelled = stele_engine.run("purchase", 500_00)
    cancelled.cancel()
    assert cancelled.outcome()["execution_failed"]["kind"] == "cancelled"


def test_chained_sleeps_keep_exact_time_and_nothing_is_lost_in_a_year(start):
    code = """() => [1, 2, 3].map(() => (obelisk.sleep({ days: 1 }), Date.now()))"""
    engine = start(
        workflow("chain", code),
        workflow("patient", "() => [api.ask(), api.clock()]"),
        activity("clock", "() => Date.now()"),
        ASK,
    )
    chain, retry_forever = engine.run("...chain"), engine.run(".../api.patient")
    later = engine.run("chain", at=START + timedelta(days=10))
    engine.advance(days=3)
    epoch = START.timestamp() * 1000
    assert chain.result() == [epoch + DAY, epoch + 2 * DAY, epoch + 3 * DAY]
    assert later.state == "scheduled"

    engine.advance(to=START + timedelta(days=365))
    engine.stub("ask", "yes")
    answer, seen = retry_forever.result()
    assert answer == "yes" and 0 <= seen - epoch - 365 * DAY < 30_000
    assert later.result()[0] == epoch + 11 * DAY and chain.state == "finished"
    assert "abandoned" not in [event["event"] for event in retry_forever.events]
    with pytest.raises(ValueError, match="cannot go back"):
        engine.advance(days=-1)


def test_errors_are_retried_as_real_ones_are(start):
    errors = "result<u32, variant { execution-failed, busy, permanent-no }>"
    polite = "() => { if (process.env.STELE_ATTEMPT < 3) throw new RetryAfter(60000); return 1 }"
    engine = start(
        activity("flaky", "() => 0", returns=errors, retry_exp_backoff={"hours": 1}),
        activity("polite", polite),
    )
    flaky = engine.mock("flaky", Mock(side_effect=[Err("busy"), Err("busy"), 7]))
    run = engine.run("flaky")
    with pytest.raises(Unfinished, match=r'retry of t:app/api.flaky \(attempt 1 gave {"err":"busy'):
        run.outcome()
    engine.advance(hours=2)
    assert flaky.call_count == 2
    engine.advance(hours=2)
    assert run.result() == 7
    with pytest.raises(BadMock, match="run out"):
        engine.run("flaky")
    engine.mock("flaky", Mock(side_effect=Err("permanent_no")))
    assert engine.run("flaky").outcome() == {"err": "permanent_no"}

    run = engine.run("polite")
    engine.advance(minutes=2, milliseconds=-1)
    assert run.state == "scheduled"
    engine.advance(milliseconds=1)
    assert run.result() == 1


async def test_every_kind_of_function_can_be_mocked_even_in_an_async_test(start):
    code = """import { externalTask } from "stele:process";
    export default () => [api.add(1, 2), api.childFlow(), api.ask(), api.price("tea"),
      obelisk.call("ns.hold", { units: 3 }), externalTask("mail")]"""
    price = stub("price", "sku: string").replace("activity_stub", "activity_external")
    engine = start(
        *(workflow("all", code), workflow("child-flow", "() => 0"), ADD, ASK, price),
        entry("external_task", topic="mail"),
        files=realm("export const hold = () => ({ real: true })", hold={}),
    )
    assert engine.run("ns.hold", {}).result() == {"real": True}
    engine.mock("add", lambda a, b: a * 10 + b)
    engine.mock("child_flow", lambda: threading.current_thread().name)
    engine.mock("ask", AsyncMock(return_value="yes"))
    priced = engine.mock("price", Mock(side_effect=[Err("down"), 4, 5]))
    engine.mock("hold", lambda input: input)
    first, second = engine.run("all"), engine.run("all")
    engine.advance(seconds=1)
    second.stub("mail", {"sent": 2})
    engine.mock("topic:mail", lambda variables: None)
    engine.advance()
    here = threading.current_thread().name
    assert first.result() == [12, here, "yes", 5, {"units": 3}, {}]
    assert second.result()[-1] == {"sent": 2} and priced.call_args == call("tea")


def test_a_fault_of_the_test_surfaces_even_if_the_workflow_would_hide_it(start):
    engine = start(
        workflow("hide", "() => { try { api.add(1, 2); api.ask() } catch {} }"), ADD, ASK
    )

    def picky(a, b):
        assert a > b

    for mock, error, words in [
        (picky, AssertionError, r"In the mock of t:app/api.add, called with \[1, 2\]"),
        (Mock(side_effect=TimeoutError("mine")), TimeoutError, "mine"),
        (lambda *_: pytest.fail("never"), pytest.fail.Exception, "never"),
        (lambda *_: "3", BadMock, "must be a whole number"),
        (Mock(), BadMock, "no JSON form"),
        (Mock(side_effect=Err(4)), BadMock, "must be a string"),
        (lambda *_: engine.advance(days=1), RuntimeError, "middle of a call"),
    ]:
        engine.mock("add", mock)
        with pytest.raises(error, match=words):
            engine.run("hide")
    engine.mock("add", lambda a, b: 3)
    engine.mock("ask", lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        engine.run("hide")
    with pytest.raises(Rejected, match="Did you mean add"):
        engine.mock("addd", print)
    with pytest.raises(TypeError, match="must be callable"):
        engine.mock("add", 3)
    with pytest.raises(Rejected, match="Expected 2 params"):
        engine.run("add", 1)


def test_variables_come_from_env_alone(start, monkeypatch):
    monkeypatch.setenv("OTHER", "of the shell")
    read = "() => process.env.NAME"
    engine = start(
        activity("given", read, env_vars=["NAME"]),
        activity("lacking", read, env_vars=["OTHER"]),
        env={"NAME": "Ada"},
    )
    assert engine.run("given").result() == "Ada"
    with pytest.raises(Rejected, match="lacking needs OTHER"):
        engine.run("lacking")


def test_schedules_tick_in_order_and_limits_hold(start):
    crons = [
        entry("cron", name=name, ffqn=f"t:app/api.{name}", schedule=schedule)
        for name, schedule in [("report", "0 0 9 * * *"), ("seed", "@once")]
    ]
    limited = activity("slow", "() => 1", exec={"rate_limit": {"count": 1, "per": {"hours": 1}}})
    entries = workflow("report", "() => new Date()"), activity("seed", "() => 0"), limited, *crons
    engine = start(*entries)
    engine.mock("seed", lambda: "mocked in time")
    assert [run.result() for run in engine.runs()] == ["mocked in time"]
    engine.advance(days=3)
    assert [run.result() for run in engine.runs("report")] == [
        f"2040-01-0{day}T09:00:00.000Z" for day in (1, 2, 3)
    ]
    runs = [engine.run("slow") for _ in range(3)]
    engine.advance(minutes=61)
    assert [run.state for run in runs] == ["finished", "finished", "queued"]

    quiet = start(*entries, schedules=False)
    quiet.advance(days=3)
    assert quiet.runs() == []


def test_a_wide_fan_out_and_a_handlers_child_are_seen_through(start):
    code = """() => { const set = obelisk.createJoinSet(); let sum = 0;
      for (let i = 0; i < 300; i++) ext.addSubmit(set, i, 1);
      for (let i = 0; i < 300; i++) sum += set.joinNext();
      obelisk.sleep({ seconds: 5 }); return sum }"""
    handler = "export const go = async (_, ctx) => ({ sum: await ctx.call('t:app/api.wide', []) })"
    files = realm(handler, go={"calls": ["t:app/api.wide"]})
    engine = start(workflow("wide", code), ADD, files=files)
    run = engine.run("go")
    engine.advance(seconds=5)
    assert run.result() == {"sum": 45150}


def test_work_that_never_ends_is_named(start):
    with pytest.raises(Unfinished, match=r"(?s)still busy after 0.2 s.*api.hang, which is running"):
        start(HANG, timeout=0.2).run("hang")


def test_it_leaves_nothing_behind_and_uses_no_other_redis(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("STELE_REDIS_URL", "not even a URL")
    before = psutil.Process().children(recursive=True), threading.enumerate()
    with Engine(write_app(tmp_path / "app", ADD)) as engine:
        run = engine.run("add", 1, 2)
    with pytest.raises(RuntimeError, match="is closed"):
        run.result()
    with pytest.raises(Rejected, match="does not exist"):
        Engine("missing")
    assert set(psutil.Process().children(recursive=True)) <= set(before[0])
    assert set(threading.enumerate()) <= set(before[1])
    assert [path.name for path in tmp_path.iterdir()] == ["app"]


def test_its_redis_ends_with_a_test_process_that_is_killed(bare_shell):
    code = f"""import signal, sys; from stele.testing import Engine
engine = Engine({str(PAYMENTS)!r}); print('"Ready"', file=sys.stderr); signal.pause()"""
    process = bare_shell.ready(bare_shell.spawn(sys.executable, "-c", code))
    children = psutil.Process(process.pid).children(recursive=True)
    [redis] = [child for child in children if child.name() != "sh"]
    process.send_signal(signal.SIGKILL)
    process.communicate()
    redis.wait(10)


def test_a_module_that_hides_one_of_ours_is_named(bare_shell):
    (bare_shell.folder / "workers.py").write_text("raise SystemExit('it was run')")
    code = "try: from stele.testing import Engine\nexcept ImportError as error: print(error)"
    said = bare_shell.run(sys.executable, "-c", code).stdout
    assert "workers.py hides Stele's own package `workers`" in said
