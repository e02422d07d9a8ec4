"""Snapshots with the runs that format 3 added: one taken now, and one frozen in each format.

A frozen snapshot only gets older. So its timers are a century away, a debounce may or may not be
due, and finished runs are read before a dispatcher can find them past their retention.
"""

import json
from datetime import timedelta

import pytest

from broker.executions.external_tasks import ExternalTasks
from broker.executions.requests import Invocation
from broker.processes.instances import ProcessMessage, ProcessService
from journal.model import records
from journal.model.transitions import Requester
from journal.read.listing import Filter
from tests.support.apps import realm
from tests.support.bpmn import element, path, process, script
from tests.support.collector import CALLER, TRACE, TRACEPARENT
from tests.support.collector import collector as collector
from tests.support.engine import KEYS, PATIENCE, until
from tests.support.python_apps import serve
from tests.support.stored_data import FORMATS, back_up, engine_on, freeze_if_asked

APP_KEY = "signs the modules in frozen snapshots"  # so it can never change
YEAR_MS = timedelta(days=365) // timedelta(milliseconds=1)
LONG_TEXT = "long " * 120  # too long to be stored inline

# The stored module imports these, so they keep their names.
PYTHON_FILES = {
    "shared.py": "import stele\napp = stele.App('shop')\n",
    "steps.py": """
from shared import app

@app.activity
async def double(number: int) -> int:
    return 2 * number
""",
}
TALLY = """
from dataclasses import dataclass
from shared import app
from steps import double

@dataclass
class Add:
    amount: int

@dataclass
class Close:
    pass

@app.workflow(messages=[Add, Close])
async def tally(total: int, runs: int) -> int:
    total = await double(total)
    stele.set_state({"total": total})
    stele.emit(total)
    if runs > 1:
        stele.continue_as_new(total, runs - 1)
    await stele.receive(Close)
    while message := await stele.receive(Add, timeout=0):
        total += message.amount
        stele.emit(total)
    stele.set_state({"total": total})
    return total
"""
REFUND = """
from shared import app

@app.activity
async def refund(amount: int) -> int:
    return -amount
"""
# `tally` moves to the new code. That lacks `order`, which therefore runs from its stored module
# however a version's digest is computed. The old code lacks `refund`, and so holds a call of it.
OLD_PYTHON = f"""{TALLY}
@app.workflow
async def order(days: int) -> list[int]:
    doubled = await asyncio.gather(double(1), double(2))
    last, _ = await asyncio.gather(double(3), asyncio.sleep(days * 86400))
    return [*doubled, await double(last)]
"""
NEW_PYTHON = f"""{TALLY}{REFUND}
@app.activity
async def added(text: str) -> str:
    return text
"""
TYPESCRIPT = """
import { PermanentError, activity, receive, sleep, workflow } from "stele";

export const echo = activity(async (text: string) => text);

export const charge = activity({ env: { CARD: "${CARD:-expired}" } }, async () => {
  if (process.env.CARD === "expired") throw new PermanentError("The card was declined");
  return "charged";
});

export const pay = workflow(async () => [await echo("reserved"), await charge()]);

export const review = workflow({ messages: ["verdict"] }, async () => {
  const echoes = await Promise.all([echo("a"), echo("b")]);
  const message = await Promise.race([receive("verdict"), sleep("73000d")]);
  return [...echoes, await echo(message.value)];
});

export const remind = workflow(async () => {
  const [text] = await Promise.all([echo("early"), sleep("36500d")]);
  return [text, await echo("late")];
});
"""
DIAGRAM = process(
    "delivery",
    element("receiveTask", "wait", messageRef="paid"),
    script("total", "price * 2"),
    path("start wait total"),
)
REALM = realm("export const echo = (input) => input", echo={})

FINISHED = {
    "order-done": {"ok": [2, 4, 12]},
    "tally-done": {"ok": 4},
    "review-done": {"ok": ["a", "b", "no"]},
    "delivery-done": {"ok": {"order": "first", "price": 1, "out": 2}},
    "handler-done": {"ok": {"n": 1}},
    "inline-done": {"ok": "short"},
    "listed-done": {"ok": LONG_TEXT},
}
STEPS = {"order.o:1-double_1": {"ok": 2}, "remind.o:1-echo_1": {"ok": "early"}}
IN_FLIGHT = {
    "order": {"ok": [2, 4, 12]},
    "tally": {"ok": 34},
    "held": {"ok": -5},
    "unpublished": {"ok": "at last"},
    "review": {"ok": ["a", "b", "yes"]},
    "remind": {"ok": ["early", "late"]},
    "failed": {"ok": ["reserved", "charged"]},
    "delivery": {"ok": {"order": "second", "price": 21, "out": 42}},
    "handler": {"ok": {"n": 2}},
    "inline": {"ok": "short"},
    "listed": {"ok": LONG_TEXT},
    "debounced": {"ok": "second draft"},
    "alias": {"ok": "second draft"},
    "ordinary": {"ok": {"turn": 2}},
    "urgent": {"ok": {"turn": 1}},
}


@pytest.fixture(autouse=True)
def trace_only_for_callers(monkeypatch):
    """Only a run whose caller is traced gets spans. A step with a span is never an array."""
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "parentbased_always_off")


async def submit(engine, id, function, params, **fields):
    """Adds a raw entry, and returns once its execution exists."""
    entry = {"id": id, "function": function, "params": json.dumps(params), **fields}
    await engine.redis.xadd(KEYS.invocations, entry)
    await until(lambda: engine.read.execution(id))


async def stored_form(engine, id):
    packed = await engine.redis.execute_command("GET", KEYS.execution + id, NEVER_DECODE=True)
    if records.is_array(packed):
        return "array"
    return "inline" if records.inline_events(records.decode_history_fields(packed)) else "listed"


async def listed(engine, **filters):
    return sorted(run.id for run in await engine.journal.listing.page(Filter(**filters), 50))


async def emitted(engine, id):
    return [item.value async for item in engine.client.stream(id, timeout=PATIENCE)]


async def send_payment(engine, order):
    """Returns the id of the process that was waiting for it, if any."""
    message = ProcessMessage("Order paid", correlation_key=order)
    return await ProcessService(engine.journal, engine.registry).send_message(message)


async def leave_finished_runs(engine):
    await submit(engine, "order-done", "shop.order", [0], tags='{"customer": "ada"}')
    await submit(engine, "tally-done", "shop.tally", [1, 2])
    await submit(engine, "review-done", "desk.review", [])
    await submit(engine, "delivery-done", "process:delivery", {"order": "first", "price": 1})
    await submit(engine, "handler-done", "ns.echo", {"n": 1})
    await submit(engine, "inline-done", "desk.echo", ["short"])
    await submit(engine, "listed-done", "desk.echo", [LONG_TEXT])
    await submit(engine, "failed", "desk.pay", [])
    await engine.client.send("tally-done", "Close", {})
    await engine.client.send("review-done", "verdict", "no")
    await until(lambda: send_payment(engine, "first"))
    for id in *FINISHED, "failed":
        await engine.outcome(id)


async def leave_waiting_runs(engine):
    await submit(engine, "order", "shop.order", [36500], tags='{"customer": "ada"}')
    await submit(engine, "tally", "shop.tally", [1, 2], tags='{"customer": "ada", "plan": "pro"}')
    await submit(engine, "unpublished", "shop.added", {"text": "at last"}, app="shop")
    await submit(engine, "review", "desk.review", [], traceparent=TRACEPARENT)
    await submit(engine, "remind", "desk.remind", [])
    await submit(engine, "delivery", "process:delivery", {"order": "second", "price": 21})
    for amount in 10, 20:
        await engine.client.send("tally", "Add", {"amount": amount}, key=f"add-{amount}")
    await engine.reach("held", state="held")

    async def only_wait_for_timers_and_messages():
        waiting = await engine.journal.waiting.page("message", 0, 9)
        sleepers = await engine.read.executions(["order", "remind"])
        timers = await engine.redis.zcard(KEYS.timers)
        return waiting.total == 3 and timers == 3 and not any(run.tree_open for run in sleepers)

    await until(only_wait_for_timers_and_messages)


async def leave_queued_runs(engine):
    await submit(engine, "handler", "ns.echo", {"n": 2})
    await submit(engine, "inline", "desk.echo", ["short"])
    await submit(engine, "listed", "desk.echo", [LONG_TEXT], priority=-3)
    await submit(engine, "ordinary", "topic:pack", {})
    await submit(engine, "urgent", "topic:pack", {}, priority=5)
    for id, text in ("debounced", "first draft"), ("alias", "second draft"):
        await submit(engine, id, "desk.echo", [text], debounce_key="draft", debounce_ms=YEAR_MS)


async def leave_runs_of_every_kind(engine, collector):
    await engine.deploy(files={"stele.app.ts": TYPESCRIPT}, app="desk")
    await engine.deploy(files={"delivery.bpmn": DIAGRAM}, app="processes")
    await engine.deploy('[[external_task]]\ntopic = "pack"\n', files=REALM, approve=["all"])
    withdrawn = await serve(engine, REFUND, files=PYTHON_FILES, key=APP_KEY)
    await withdrawn.stop()
    await engine.registry.refresh()
    call = Invocation("submit", "shop.refund", "held", params=b"[5]")
    await engine.execution_service.submit(call, Requester())
    worker = await serve(engine, OLD_PYTHON, files=PYTHON_FILES, key=APP_KEY)
    await collector.trace(worker)
    await leave_finished_runs(engine)
    await leave_waiting_runs(engine)
    await collector.flush()
    await worker.stop(grace=PATIENCE)

    dispatcher = await engine.worker(0)
    await leave_queued_runs(engine)
    await dispatcher.crash()
    for step in STEPS:
        assert await stored_form(engine, step) == "array"
    for form in "inline", "listed":
        assert await stored_form(engine, form) == await stored_form(engine, f"{form}-done") == form


async def check_what_was_stored(engine):
    assert {id: await engine.outcome(id) for id in FINISHED} == FINISHED
    assert {id: await engine.outcome(id) for id in STEPS} == STEPS
    assert (await engine.read.execution("tally.g:run-1")).is_earlier_run
    assert (await engine.read.execution("tally")).unread == 2
    assert (await engine.status("held"))["state"] == "held"
    assert (await engine.status("listed"))["priority"] == -3
    assert await engine.client.state("tally") == {"total": 4}
    assert await emitted(engine, "tally-done") == [2, 4]
    assert await listed(engine, tags=("customer=ada",)) == ["order", "order-done", "tally"]
    assert await listed(engine, tags=("customer=ada", "plan=pro")) == ["tally"]
    assert (await engine.journal.waiting.page("message", 0, 9)).total == 3
    cause = (await engine.read.execution("failed")).cause
    assert await listed(engine, cause=cause) == ["failed"]
    assert (await engine.outcome("failed"))["err"]["message"] == "The card was declined"


async def finish_them(engine, collector):
    await check_what_was_stored(engine)
    await engine.retry_service.retry("failed")
    external = ExternalTasks(engine.journal, engine.registry)
    for turn in 1, 2:
        [task] = await external.fetch("w", {"pack": []}, 1, 60_000)
        await external.complete(task, json.dumps({"turn": turn}).encode())

    worker = await serve(engine, NEW_PYTHON, files=PYTHON_FILES, key=APP_KEY, env={"CARD": "new"})
    await collector.trace(worker)
    await engine.client.send("tally", "Add", {"amount": 10}, key="add-10")  # a repeat
    await engine.client.send("tally", "Close", {})
    await engine.client.send("review", "verdict", "yes")
    assert await send_payment(engine, "second") == "delivery"
    await engine.outcome("review")  # before the timer that it races
    await engine.skip_time()
    assert {id: await engine.outcome(id) for id in IN_FLIGHT} == IN_FLIGHT
    assert await engine.client.state("tally") == {"total": 34}
    assert await emitted(engine, "tally") == [2, 4, 14, 34]
    assert await listed(engine, tags=("plan=pro",), outcomes=("ok",)) == ["tally"]

    await worker.stop(grace=PATIENCE)
    await collector.flush()
    review = collector.named("desk.review")
    assert (review.trace, review.parent) == (TRACE, CALLER)
    await engine.check_invariants()


async def test_a_backup_is_restored_and_every_run_finishes(tmp_path, log, collector):
    """FREEZE_AS=tests/test_journal/redis/formats/<number>-apps.rdb freezes a new format."""
    async with engine_on(tmp_path / "first") as engine:
        await leave_runs_of_every_kind(engine, collector)
        backup = await back_up(engine)
    collector.spans.clear()
    async with engine_on(tmp_path / "second", backup) as engine:
        await finish_them(engine, collector)
    freeze_if_asked(backup)


@pytest.mark.parametrize("frozen", sorted(FORMATS.glob("*-apps.rdb")), ids=lambda file: file.name)
async def test_each_format_still_opens_and_every_run_finishes(tmp_path, log, collector, frozen):
    async with engine_on(tmp_path / "redis", frozen) as engine:
        await finish_them(engine, collector)
