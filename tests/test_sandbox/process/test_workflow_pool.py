import asyncio
import os

import msgspec
import pytest
import pytest_asyncio

from sandbox.guest import Faulted, HostCall, Threw, Trapped, ok_reply
from sandbox.process import workflow_pool
from sandbox.process.app import StoredModule
from sandbox.process.child import AppFailed
from sandbox.process.guests import ProcessLost
from stele_core.apps import turns
from tests.test_sandbox.process.calls import PROJECT, new_guest, started, value_of

pytestmark = pytest.mark.asyncio(loop_scope="module")

SOURCE = (PROJECT / "flows.py").read_text()


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def app():
    async with started("flows:app") as app:
        yield app


async def begin(app, how=None, replaying=False, **options):
    """Returns a run that waits for its timer, and what it has asked for."""
    guest = await new_guest(app, "flow", **options)
    assert (await guest.start(msgspec.json.encode([how]))).op == "begin"
    turn = await guest.reply(ok_reply(turns.Begin("run", 0, "00" * 16, replaying)))
    assert turn.op == "turn"
    return guest, turns.decode_operations(turn.body)


async def finish(guest):
    try:
        step = await guest.reply(ok_reply(turns.Reply(1000, [(1, turns.Answer())])))
        return await guest.reply(ok_reply()) if isinstance(step, HostCall) else step
    finally:
        guest.close()


async def run(app, how=None, **options):
    guest, _ = await begin(app, how, **options)
    return await finish(guest)


async def test_a_step_carries_its_output_and_operations(app):
    guest, operations = await begin(app)
    guest.close()
    assert operations == [
        turns.Log("info", "printed"),
        turns.Log("info", "logged"),
        turns.Timer(1, 1000),
        turns.Clock(),  # a log record has a time
    ]
    assert app.workflow_sources == {"flows": SOURCE}


async def test_a_failure_has_its_traceback_and_a_large_value_is_refused(app):
    failed = await run(app, "raise")
    assert isinstance(failed, Threw)
    assert 'raise ValueError("no plan")' in failed.stack
    large = await run(app, "large")
    assert isinstance(large, Faulted)
    assert large.too_large


async def test_another_worker_orders_a_set_alike_and_replays_in_silence(app, capfd):
    async with started("flows:app", variables={**os.environ, "PYTHONHASHSEED": "7"}) as other:
        expected = value_of(await run(app))
        capfd.readouterr()
        assert value_of(await run(other, replaying=True)) == expected
        assert capfd.readouterr().out == ""
        await run(other)
        assert capfd.readouterr().out == "printed\n"


@pytest.mark.parametrize(
    "how, reason",
    [("segfault", "Its process was killed by SIGSEGV."), ("hog", "It took more than 128 MiB")],
)
async def test_a_run_that_breaks_its_process_is_replayed_apart_and_fails_alone(app, how, reason):
    neighbour, _ = await begin(app)
    with pytest.raises(ProcessLost):
        await run(app, how, id=how)
    with pytest.raises(ProcessLost):
        await finish(neighbour)

    (neighbour, _), result = await asyncio.gather(begin(app), run(app, how, id=how))
    assert isinstance(result, Trapped)
    assert result.reason.startswith(reason)
    assert "flows.py" in result.stack
    assert len(value_of(await finish(neighbour))) == 6


async def test_an_endless_loop_times_out_where_it_is(app):
    result = await run(app, "loop", seconds=0.3)
    assert result.timed_out
    assert "misbehave(how)" in result.stack


async def test_a_slow_step_keeps_its_process_and_the_others_move(app, monkeypatch):
    monkeypatch.setattr(workflow_pool, "HOLD_UP_SECONDS", 0.2)
    slow, _ = await begin(app, "loop")
    neighbour, _ = await begin(app)
    looping = asyncio.create_task(finish(slow))
    await asyncio.sleep(0)
    with pytest.raises(ProcessLost):
        await finish(neighbour)
    assert len(value_of(await run(app))) == 6
    assert not looping.done()
    looping.cancel()


async def test_a_stored_module_runs_beside_todays_with_its_own_lines(app):
    old = StoredModule("flows", SOURCE.replace("no plan", "the old error"))
    assert 'ValueError("the old error")' in (await run(app, "raise", stored_module=old)).stack
    assert 'ValueError("no plan")' in (await run(app, "raise")).stack


async def test_a_stored_module_that_cannot_run_the_workflow_says_why(app):
    broken = StoredModule("flows", "from jobs import removed\n")
    with pytest.raises(AppFailed, match="cannot import name 'removed'"):
        await run(app, stored_module=broken)
