import asyncio

import pytest

from sandbox.guest import Trapped
from sandbox.process import shared_pool
from tests.test_sandbox.process.calls import Call, is_gone, until

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def start_neighbour(app, tmp_path):
    neighbour = Call(app, "neighbour", str(tmp_path / "gate"))
    await neighbour.first_line()
    return neighbour


async def test_a_thousand_attempts_wait_at_once_in_one_process(app):
    await Call(app, "run_async", "kept.append(asyncio.Barrier(1000))")
    calls = [
        Call(app, "run_async", "await kept[-1].wait()\nreturn os.getpid()") for _ in range(1000)
    ]
    assert len({await call.value() for call in calls}) == 1


async def test_a_timeout_or_a_cancel_stops_only_its_task(app, tmp_path):
    pid = await Call(app, "pid_async").value()
    neighbour = await start_neighbour(app, tmp_path)
    code = (
        "try:\n print('started')\n await asyncio.sleep(600)\nfinally: events.append('cleaned up')"
    )
    early = Call(app, "run_async", code)
    cancelled = Call(app, "run_async", code)
    await asyncio.sleep(0)
    early.task.cancel()
    await cancelled.first_line()
    cancelled.task.cancel()
    result = await Call(app, "run_async", code, seconds=0.1)
    assert result.timed_out
    assert "run_async" in result.stack

    (tmp_path / "gate").touch()
    await neighbour.value()
    assert neighbour.lines == ["started"]
    check = "return [os.getpid(), events.count('cleaned up') >= 2, records[-1][1]]"
    seen = await Call(app, "run_async", check).value()
    assert seen[:2] == [pid, True]
    assert "jobs.run_async timed out" in seen[2]


@pytest.mark.parametrize(
    "how, reason",
    [
        ("segfault", "Its process was killed by SIGSEGV."),
        ("hog", "It took more than 128 MiB of memory"),
        ("loop", "It ran past its time limit of 0.2 s."),
        ("hold the GIL", "It ran past its time limit of 0.2 s."),
    ],
)
async def test_a_broken_attempt_fails_alone_and_its_neighbour_runs_again(
    app, short_grace, tmp_path, how, reason
):
    neighbour = await start_neighbour(app, tmp_path)
    seconds = 0.2 if "time limit" in reason else 60
    result = await Call(app, "broken_async", how, id=how, seconds=seconds)
    assert isinstance(result, Trapped)
    assert result.reason.startswith(reason)
    assert "misbehave(how)" in result.stack
    (tmp_path / "gate").touch()
    assert await neighbour.value() == 1
    assert "uses no attempt" in neighbour.lines[1]

    # Its retry cannot break the shared process again.
    shared = await Call(app, "pid_async").value()
    assert await Call(app, "pid_async", id=how).value() != shared


async def test_an_attempt_that_ignores_its_timeout_is_killed(app, short_grace, tmp_path):
    neighbour = await start_neighbour(app, tmp_path)
    code = "while True:\n with contextlib.suppress(BaseException): await asyncio.sleep(600)"
    assert (await Call(app, "run_async", code, seconds=0.1)).timed_out
    (tmp_path / "gate").touch()
    assert await neighbour.value() == 1


async def test_an_attempt_that_blocks_the_loop_within_its_time_is_moved(app, tmp_path, monkeypatch):
    monkeypatch.setattr(shared_pool, "BLOCKED_SECONDS", 0.5)
    blocker = Call(app, "run_async", f"print('started')\nwait_for({str(tmp_path / 'gate')!r})")
    await blocker.first_line()
    await Call(app, "pid_async").value()
    (tmp_path / "gate").touch()
    await blocker.value()
    assert "It blocked the event loop" in blocker.lines[1]


async def test_a_process_that_has_leaked_finishes_its_attempts_and_is_replaced(app, tmp_path):
    neighbour = await start_neighbour(app, tmp_path)
    leak = "kept.append(b'x' * (60 << 20))\nawait asyncio.sleep(0.12)\nreturn os.getpid()"
    first = await Call(app, "run_async", leak).value()
    while await Call(app, "run_async", leak).value() == first:
        pass
    (tmp_path / "gate").touch()
    await neighbour.value()
    assert neighbour.lines == ["started"]
    await until(lambda: is_gone(first))
