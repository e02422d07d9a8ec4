"""Snapshots with runs in every state: one taken now, and one frozen in each stored format.

A frozen snapshot only gets older. So its timers and its lock are decades away, its schedule may be
overdue, and finished runs are read before a dispatcher can find them past their retention.
"""

from datetime import UTC, datetime

import pytest

from broker.executions.external_tasks import ExternalTasks
from broker.schedules.service import ScheduleService
from journal.model.keys import GROUP
from journal.read.listing import Filter
from tests.support.apps import ADD, API, ASK, activity, realm, workflow
from tests.support.engine import KEYS, until
from tests.support.stored_data import FORMATS, back_up, engine_on, freeze_if_asked

CENTURY = {"hours": 876_000}
APP = (
    *(ADD, ASK, '[[external_task]]\ntopic = "pack"\n'),
    f'[[cron]]\nname = "job"\nffqn = "{API}.add"\nparams = "[1, 2]"\nschedule = "@yearly"\n',
    activity(
        "flaky",
        "() => { if (process.env.STELE_ATTEMPT < 2) throw 'not yet'; return 'second' }",
        retry_exp_backoff=CENTURY,
        retry_max_backoff=CENTURY,
    ),
    activity(
        "slow",
        "() => process.env.STELE_ATTEMPT < 2 ? new Promise((r) => setTimeout(r, 1e6)) : 'again'",
    ),
    workflow("nap", "() => { obelisk.sleep({ days: 36500 }); return api.add(1, 1) }"),
    workflow("undo", "() => { try { api.ask() } catch { return api.ask() } }", on_cancel="throw"),
)
OLD = workflow("asks", "() => { console.log('asking'); return [api.add(1, 2), api.ask()] }")
NEW = workflow("asks", "() => 'new code'")
REALM = realm("export const echo = (input) => input", echo={})
OUTCOMES = {
    "scheduled": {"ok": 4},
    "queued": {"ok": 5},
    "paused": {"ok": 6},
    "read": {"ok": 7},
    "unread": {"ok": 8},
    "retrying": {"ok": "second"},
    "running": {"ok": "again"},
    "sleeping": {"ok": 2},
    "evicted": {"ok": [3, "yes"]},
    "resident": {"ok": [3, "yes"]},
    "cancelling": {"ok": "yes"},
    "handler": {"ok": {"n": 1}},
    "locked": {"ok": {"packed": True}},
    "offered": {"ok": {"packed": True}},
}


async def leave_runs_in_every_state(engine):
    await engine.configure("value_limit", "5MiB")
    worker = await engine.start(*APP, OLD, files=REALM)
    await engine.call("add", 1, 2, id="finished")
    await engine.send(function="nothing")
    await engine.submit("add", 1, 3, id="scheduled", at=datetime(2200, 1, 1, tzinfo=UTC))
    for id, name in ("retrying", "flaky"), ("running", "slow"), ("sleeping", "nap"):
        await engine.submit(name, id=id)
    for id, name in ("evicted", "asks"), ("resident", "asks"), ("cancelling", "undo"):
        await engine.submit(name, id=id)
    for stub in "evicted.o:2-ask_1", "resident.o:2-ask_1", "cancelling.o:1-ask_1":
        await engine.reach(stub, state="waiting")
    await engine.cancel("cancelling")
    await engine.reach("cancelling.o:2-ask_1", state="waiting")
    await engine.evicted("evicted")
    await engine.reach("retrying", state="scheduled")
    await engine.reach("running", state="running")
    await until(lambda: engine.redis.zrange(KEYS.timers, 2, 2))
    await worker.crash()

    await engine.deploy(*APP, NEW, files=REALM)
    dispatcher = await engine.worker(0)
    await engine.submit("add", 1, 4, id="queued")
    await engine.submit("add", 1, 5, id="paused")
    await engine.execution_service.pause("paused", True)
    await engine.client.submit("ns.echo", {"n": 1}, id="handler")
    await engine.client.submit_many("topic:pack", [{}] * 2, ids=["locked", "offered"])
    await engine.reach("offered")
    await ExternalTasks(engine.journal, engine.registry).fetch("w", {"pack": []}, 1, 10**12)
    await dispatcher.crash()
    await engine.redis.client_kill_filter(_type="normal", skipme=True)  # its blocked read
    for id, params in ("read", "[1, 6]"), ("unread", "[1, 7]"):
        fields = {"function": f"{API}.add", "params": params, "id": id}
        await engine.redis.xadd(KEYS.invocations, fields)
    [[_, [[read, _]]]] = await engine.redis.xreadgroup(GROUP, "dead", {KEYS.invocations: ">"}, 1)
    await engine.redis.xclaim(KEYS.invocations, GROUP, "dead", 0, [read], idle=60_000)


async def finish_them(engine):
    assert await engine.outcome("finished") == {"ok": 3}
    assert await engine.redis.xlen(KEYS.rejected) == 1
    assert [each.id for each in await engine.journal.listing.page(Filter(ended_since=1), 9)] == [
        "finished"
    ]
    external = ExternalTasks(engine.journal, engine.registry)
    await external.complete(await external.check_lock("locked", "w", None), b'{"packed": true}')
    [task] = await external.fetch("w", {"pack": []}, 5, 60_000)
    await external.complete(task, b'{"packed": true}')
    assert (await engine.journal.waiting.page("stub", 0, 9)).total == 3
    assert (await engine.journal.waiting.page("pause", 0, 9)).total == 1
    assert await engine.journal.listing.count(Filter(("*.add",), ended_since=1)) == 1
    await engine.lapse_leases()
    await engine.skip_time()
    await engine.execution_service.pause("paused", False)
    worker = await engine.worker()
    for stub in "evicted.o:2-ask_1", "resident.o:2-ask_1", "cancelling.o:2-ask_1":
        await engine.answer(stub, {"ok": "yes"})
    assert {id: await engine.outcome(id) for id in OUTCOMES} == OUTCOMES
    assert await engine.logs("evicted") == ["asking"]
    assert engine.registry.catalog.settings.value_limit == 5 << 20
    assert (await ScheduleService(engine.journal, engine.registry).show("job"))["state"] == "active"
    assert await engine.journal.listing.count(Filter(("*.asks",), ("ok",))) == 2
    await worker.stop()  # or an overdue tick could start a run in the middle of the check
    await engine.check_invariants()


async def test_a_backup_is_restored_and_every_run_finishes(tmp_path, log):
    """To freeze a new format, run this with FREEZE_AS=tests/test_journal/redis/formats/<number>.rdb."""
    async with engine_on(tmp_path / "first") as engine:
        await leave_runs_in_every_state(engine)
        backup = await back_up(engine)
    async with engine_on(tmp_path / "second", backup) as engine:
        await finish_them(engine)
    freeze_if_asked(backup)


@pytest.mark.parametrize("frozen", sorted(FORMATS.glob("[0-9].rdb")), ids=lambda path: path.name)
async def test_each_format_still_opens_and_every_run_finishes(tmp_path, log, frozen):
    async with engine_on(tmp_path / "redis", frozen) as engine:
        await finish_them(engine)
