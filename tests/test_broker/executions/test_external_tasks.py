"""External tasks, with the test as the poller."""

import json

import pytest

from broker.executions import external_tasks
from broker.executions.rejection import Rejection
from tests.support.apps import ASK, workflow
from tests.support.engine import until

TOPICS = '[[external_task]]\ntopic = "resize"\n[[external_task]]\ntopic = "mail.send"\n'
OUTSIDE = """
[[activity_external]]
ffqn = "t:app/api.outside"
params = [{ name = "line-count", type = "u8" }]
return_type = "result<u8, string>"
max_retries = 1
retry_exp_backoff.milliseconds = 0
"""


@pytest.fixture
def tasks(engine):
    return external_tasks.ExternalTasks(engine.journal, engine.registry)


async def take(tasks, topic, worker="w", processes=()):
    [task] = await until(lambda: tasks.fetch(worker, {topic: processes}, 1, 60_000))
    return task


async def refusal(request):
    with pytest.raises(Rejection) as raised:
        await request
    return raised.value.code


async def test_results_are_merged_into_the_workflows_variables_one_level_deep(engine, tasks):
    code = """
        import { variables, externalTask, externalTaskSubmit } from "stele:process";
        export default () => {
          Object.assign(variables, { size: { w: 1, h: 2 }, kept: 1 });
          externalTask("resize");
          const set = obelisk.createJoinSet();
          externalTaskSubmit(set, "mail.send");
          set.joinNext();
          return variables }"""
    await engine.start(TOPICS, ASK, workflow("flow", code))
    await engine.submit("flow")
    task = await take(tasks, "resize", processes=["t:app/api.flow"])
    assert (task.id, task.process) == ("run.o:1-resize_1", "t:app/api.flow")
    await tasks.complete(task, b'{"size": {"w": 3}, "note": null}')
    await engine.reach(waits_on="g:1")
    await engine.evicted()
    assert await tasks.fetch("w", {"mail.send": ["another"]}, 1, 1000) == []
    task = await take(tasks, "mail.send")
    merged = {"size": {"w": 3}, "kept": 1, "note": None}
    assert (
        json.loads(bytes(external_tasks.variables(await tasks.function(task), task.created)))
        == merged
    )
    await tasks.complete(task, b'{"sent": true}')
    assert await engine.outcome() == {"ok": merged | {"sent": True}}


async def test_the_oldest_tasks_go_first_and_one_that_fails_keeps_its_place(engine, tasks):
    await engine.start(TOPICS)
    for id, topic in ("a", "resize"), ("b", "resize"), ("c", "mail.send"), ("d", "resize"):
        await engine.client.submit(f"topic:{topic}", id=id)
        await engine.reach(id, state="queued")
    both = {"resize": (), "mail.send": ()}
    [first] = await tasks.fetch("w", both, 1, 60_000)
    await tasks.fail(first, "busy", retries=2)
    again, *others = await tasks.fetch("w", both, 3, 60_000)
    assert [task.id for task in (again, *others)] == ["a", "b", "c"]
    assert (again.failures, again.retries, again.attempt) == (1, 2, 1)
    await tasks.fail(again, "broken")
    assert await engine.outcome("a") == {"err": "broken"}


async def test_a_lapsed_lock_passes_on_and_its_old_holder_is_refused(engine, tasks):
    await engine.start(TOPICS)
    await engine.client.submit("topic:resize", {"w": 1}, id="run")
    slow = await take(tasks, "resize")
    assert await refusal(tasks.check_lock("run", "other", None)) == "TASK_WRONG_OWNER"
    await tasks.check_lock("run", "w", slow.token, lock_ms=0)
    assert await refusal(tasks.check_lock("run", "w", None)) == "TASK_LOCK_EXPIRED"

    successor = await take(tasks, "resize")
    assert await refusal(tasks.check_lock("run", "w", slow.token)) == "TASK_WRONG_OWNER"
    assert await refusal(tasks.complete(slow, b"{}")) == "TASK_LOCK_EXPIRED"
    await tasks.complete(successor, b'{"by": "successor"}')
    assert await refusal(tasks.check_lock("run", "w", None)) == "TASK_STATE_CONFLICT"
    assert await engine.outcome() == {"ok": {"by": "successor"}}


async def test_an_external_activity_is_typed_and_a_lapsed_lock_uses_an_attempt(engine, tasks):
    await engine.start(OUTSIDE)
    await engine.submit("outside", 3)
    task = await take(tasks, "t:app/api.outside")
    assert list(external_tasks.variables(await tasks.function(task), task.created)) == [
        "line_count"
    ]
    assert await refusal(tasks.complete(task, b'{"result": "three"}')) == "ENGINE_REJECTED"
    await tasks.fail(task, "again")
    await take(tasks, "t:app/api.outside")
    await engine.skip_time()
    assert (await engine.outcome())["execution_failed"]["kind"] == "timed_out"


async def test_cancelling_ends_a_locked_task_at_once(engine, tasks):
    await engine.start(OUTSIDE)
    await engine.submit("outside", 3)
    await take(tasks, "t:app/api.outside")
    await engine.cancel()
    assert (await engine.status())["outcome_kind"] == "cancelled"
    assert await refusal(tasks.check_lock("run", "w", None)) == "TASK_STATE_CONFLICT"
