import asyncio

from workers.capacity.start_throttle import MAX_AT_ONCE, StartThrottle


async def test_a_busy_worker_still_takes_workflows_but_few(monkeypatch):
    monkeypatch.setattr("workers.capacity.start_throttle.BUSY_SECONDS", 3600)
    intake, taken = StartThrottle(8, lambda: None), 0
    assert intake.room == MAX_AT_ONCE
    for _ in range(40):
        intake.note(8, filled=True)
        taken += intake.room
    assert taken == 10


async def test_it_asks_for_more_once_the_activities_run_out():
    eased = asyncio.Event()
    intake = StartThrottle(8, eased.set)
    intake.note(8, filled=True)
    intake.note(3, filled=False)
    assert (eased.is_set(), intake.room) == (True, MAX_AT_ONCE)


async def test_it_asks_for_more_if_the_activities_turn_out_to_be_slow():
    eased = asyncio.Event()
    intake = StartThrottle(8, eased.set)
    intake.note(8, filled=True)
    await eased.wait()
    assert intake.room == MAX_AT_ONCE
