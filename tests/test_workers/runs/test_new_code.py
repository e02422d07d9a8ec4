"""Deploying while executions are in flight."""

import asyncio

import pytest

from broker.deploy import publish
from journal.model.transitions import RenewLeases
from tests.support.apps import ADD, ASK, activity, workflow
from tests.support.engine import KEYS, until

OLD = "() => [api.add(1, 2), api.ask(), 'old']"


async def in_flight(engine, code=OLD, *others, **keys):
    await engine.start(ADD, ASK, *others, workflow("flow", code, **keys))
    await engine.submit("flow")
    await engine.reach(waits_on="o:2-ask")


async def wake(engine):
    """Have the workflow replayed, as a response would."""
    await engine.evicted()
    await engine.tamper("run", state="paused")
    await engine.execution_service.pause("run", False)
    await until(lambda: engine.processes[0].worker._workflow_cache._parked)
    await engine.processes[0].journal.first.send(RenewLeases([]))


async def finish(engine):
    await engine.answer("run", {"ok": 0}, "ask")
    return await engine.outcome()


@pytest.mark.parametrize("asleep", [False, True])
async def test_a_workflow_moves_to_code_on_which_its_history_replays(engine, asleep):
    await in_flight(engine)
    if asleep:
        await engine.evicted()
    new = "() => { console.log('new'); return [api.add(1, 2), api.ask(), api.add(2, 2)] }"
    built = await engine.deploy(ADD, ASK, workflow("flow", new))
    assert await finish(engine) == {"ok": [3, 0, 4]}
    assert (await engine.status())["version"] == built.version


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("() => [api.add(1, 3), api.ask()]", "event 2 the history has submitted(member=o:1-add_1"),
        ("() => [api.add(1, 3), api.ask()]", "params=[1,2]), but the code asked for submitted("),
        ("() => [api.add(1, 2), obelisk.sleep()]", "event 3"),
        ("() => [Date.now(), api.add(1, 2), api.ask()]", "asked for clock_read"),
        ("() => api.add(1, 2)", "but the code returned"),
        ("throw 'broken'; export default () => 1", "failed to load: broken"),
    ],
)
async def test_a_workflow_finishes_on_its_own_code_if_the_new_does_not_fit(engine, code, cause):
    await in_flight(engine)
    await engine.deploy(ADD, ASK, workflow("flow", code))
    await wake(engine)
    assert cause in (await engine.status())["note"]
    await wake(engine)
    assert await finish(engine) == {"ok": [3, 0, "old"]}
    assert len(await engine.events(kind="stayed")) == 1
    assert len(await engine.events(kind="submitted")) == 2


async def test_fitting_code_deployed_later_is_still_adopted(engine):
    await in_flight(engine)
    await engine.deploy(ADD, ASK, workflow("flow", "() => 1"))
    await wake(engine)
    assert "note" in await engine.status()
    await engine.deploy(ADD, ASK, workflow("flow", OLD.replace("old", "new")))
    assert await finish(engine) == {"ok": [3, 0, "new"]}
    assert "note" not in await engine.status()


async def test_by_component_digest_keeps_a_workflow_on_its_code(engine):
    pinned = {"locking_strategy": "by_component_digest"}
    await in_flight(engine, exec=pinned)
    await engine.deploy(ADD, ASK, workflow("flow", OLD.replace("old", "new"), exec=pinned))
    await engine.evicted()
    assert await finish(engine) == {"ok": [3, 0, "old"]}


async def test_new_code_is_not_handed_results_of_an_old_type(engine):
    await in_flight(engine)
    add = activity("add", "(a, b) => ({ sum: a + b })", "a: s32; b: s32")
    await engine.deploy(add, ASK, workflow("flow", "() => [api.add(1, 2).sum, api.ask()]"))
    assert await finish(engine) == {"ok": [3, 0, "old"]}
    assert "now returns result<json, string>" in (await engine.status())["note"]


async def test_old_code_can_still_call_what_was_removed_or_retyped(engine):
    code = "() => [api.add(1, 2), api.ask(), api.legacy(), api.add(2, 2), api.kept()]"
    await in_flight(engine, code, activity("legacy", "() => 'legacy'"), activity("kept", "() => 1"))
    await engine.deploy(activity("add", "() => 0"), activity("kept", "() => 2"))
    assert await finish(engine) == {"ok": [3, 0, "legacy", 4, 2]}


async def test_a_run_outlasts_undeploy(engine):
    await in_flight(engine, "() => [api.add(1, 2), api.ask(), api.add(2, 2)]")
    await engine.evicted()
    await publish.undeploy("app", engine.journal, engine.registry)
    assert await finish(engine) == {"ok": [3, 0, 4]}
    assert (await engine.call("flow"))["rejected"]["code"] == "unknown_function"


async def test_an_attempt_runs_the_newest_code_with_its_signature(engine):
    names = "fixed", "retyped", "removed"
    await engine.deploy(*(activity(name, "(n) => 'old'", "n: u8") for name in names))
    await engine.worker(0)
    for name in names:
        await engine.submit(name, 1, id=name)
    await engine.deploy(
        activity("fixed", "(n) => 'new'", "renamed: u8"),
        activity("retyped", "() => 'new'", "n: bool"),
    )
    await engine.worker()
    outcomes = await asyncio.gather(*map(engine.outcome, names))
    assert [outcome["ok"] for outcome in outcomes] == ["new", "old", "old"]


async def test_a_history_that_its_own_code_does_not_repeat_fails_uncatchably(engine):
    await in_flight(engine, "() => { try { api.add(1, 2); api.ask() } catch { return 'caught' } }")
    await engine.evicted()
    event = await engine.redis.lindex(KEYS.history + "run", 1)
    await engine.redis.lset(KEYS.history + "run", 1, event.replace("[1,2]", "[1,9]"))
    failure = (await finish(engine))["execution_failed"]
    assert failure["kind"] == "nondeterminism_detected"
    assert "event 2" in failure["reason"] and "[1,9]" in failure["reason"]


async def test_a_variable_that_only_new_code_needs_does_not_strand_the_old(engine):
    await in_flight(engine, "() => [api.add(1, 2), api.ask(), api.add(2, 2)]")
    await engine.deploy(activity("add", "() => 0", env_vars=["NEW_VARIABLE"]))
    await engine.submit("add", id="needy")
    assert await finish(engine) == {"ok": [3, 0, 4]}
    await engine.reach("needy", state="queued")
