"""A message is received once, or rejected, when the helper that waits for it is abandoned."""

import asyncio
import contextlib
import itertools
from dataclasses import dataclass

import pytest

import stele
from stele.testing import Engine

app = stele.App("abandon")
HOUR = 3600


@dataclass
class Note:
    number: int


@dataclass
class Never:
    pass


async def returns_it(seen):
    return await stele.receive(Note)


async def only_signals(seen):
    await stele.receive(Note, timeout=100 * HOUR)


async def has_a_deadline(seen):
    async with asyncio.timeout(100 * HOUR):
        note = await returns_it(seen)
        return note.number if note else None


async def uses_a_task(seen):
    return await asyncio.create_task(returns_it(seen))


async def gathers(seen):
    return await asyncio.gather(returns_it(seen), asyncio.sleep(60))


async def acts(seen):
    seen.append((await stele.receive(Note)).number)


async def acts_for_ever(seen):
    while True:
        await acts(seen)


async def may_act(seen):
    return repr(await stele.receive(Note))


# The first note comes after an hour, and the second after five. Each of these ends after two hours.


async def loses_a_wait(helper):
    await asyncio.wait([asyncio.create_task(helper)], timeout=60)
    await asyncio.sleep(2 * HOUR)


async def loses_then_is_cancelled(helper):
    task = asyncio.create_task(helper)
    await asyncio.wait([task], timeout=60)
    await asyncio.sleep(2 * HOUR)
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)


async def is_cancelled_unless_done(helper):
    task = asyncio.create_task(helper)
    try:
        await asyncio.sleep(2 * HOUR)
    finally:
        if not task.done():
            task.cancel()


async def is_second_of_two_done(helper):
    task = asyncio.create_task(helper)
    work = asyncio.create_task(asyncio.sleep(2 * HOUR))
    await work
    done, _ = await asyncio.wait([work, task], return_when=asyncio.FIRST_COMPLETED)
    assert work in done
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)


async def is_in_a_gather_that_times_out(helper):
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(asyncio.gather(helper, stele.receive(Never)), 2 * HOUR)


async def is_in_a_gather_that_fails(helper):
    with contextlib.suppress(TimeoutError):
        await asyncio.gather(helper, asyncio.wait_for(stele.receive(Never), 2 * HOUR))


async def is_in_a_gather_that_loses(helper):
    await asyncio.wait([asyncio.gather(helper, asyncio.sleep(600))], timeout=60)
    await asyncio.sleep(2 * HOUR)


async def is_in_a_group_that_times_out(helper):
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(2 * HOUR), asyncio.TaskGroup() as group:
            group.create_task(helper)
            group.create_task(stele.receive(Never))


async def is_shielded_and_times_out(helper):
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(asyncio.shield(helper), 60)
    await asyncio.sleep(2 * HOUR)


async def is_late_in_as_completed(helper):
    for first in asyncio.as_completed([helper, asyncio.sleep(60)]):
        await first
        break
    await asyncio.sleep(2 * HOUR)


async def loses_as_a_receive_begins(helper):
    await asyncio.wait([asyncio.create_task(helper)], timeout=60)


async def is_forgotten(helper):
    asyncio.create_task(helper)  # noqa: RUF006
    await asyncio.sleep(2 * HOUR)


async def wins_a_wait(helper):
    task = asyncio.create_task(helper)
    await asyncio.wait([task], timeout=2 * HOUR)
    task.cancel()


async def is_polled(helper):
    task = asyncio.create_task(helper)
    await asyncio.wait([task], timeout=60)
    await asyncio.sleep(2 * HOUR)
    assert task.done()


async def is_found_among_the_done(helper):
    task = asyncio.create_task(helper)
    work = asyncio.create_task(asyncio.sleep(2 * HOUR))
    await work
    done, _ = await asyncio.wait([work, task], return_when=asyncio.FIRST_COMPLETED)
    assert task in done


async def is_in_a_group(helper):
    async with asyncio.TaskGroup() as group:
        group.create_task(helper)


async def is_gathered(helper):
    await asyncio.gather(helper, asyncio.sleep(60))


async def has_a_callback(helper):
    asyncio.create_task(helper).add_done_callback(lambda _: None)
    await asyncio.sleep(2 * HOUR)


async def is_awaited_after_a_later_receive(helper):
    task = asyncio.create_task(helper)
    await asyncio.wait([task], timeout=60)
    await asyncio.sleep(2 * HOUR)
    await stele.receive(Note)
    await task


async def is_awaited_after_giving_way(helper):
    task = asyncio.create_task(helper)
    await asyncio.wait([task], timeout=60)
    assert (await stele.receive(Note)).number == 1
    assert (await task).number == 2


@app.workflow(messages=[Note, Never])
async def story(helper: str, fate: str, continues: bool, seen: list[int]) -> list[int]:
    if fate:
        await globals()[fate](globals()[helper](seen))
    if continues:
        stele.continue_as_new(helper, "", False, seen)
    while note := await stele.receive(Note, timeout=10 * HOUR):
        seen.append(note.number)
    return seen


@pytest.fixture(scope="module")
def kit():
    with Engine(app) as engine:
        yield engine


def play(kit, cases, continues=False):
    """Returns a run for each pair of a helper and what becomes of it, by their names."""
    names = [(helper.__name__, fate.__name__) for helper, fate in cases]
    runs = {name: kit.run(story, *name, continues, []) for name in names}
    for number, hours in (1, 1), (2, 4):
        kit.advance(hours=hours)
        for run in runs.values():
            with contextlib.suppress(stele.Rejected):  # one that has failed
                run.send(Note(number))
    kit.advance(hours=30)
    return runs


def check(runs, expected):
    assert [(name, run.result()) for name, run in runs.items() if run.result() != expected] == []
    assert [name for name, run in runs.items() if "rejected" in "".join(run.logs)] == []


FATES = [
    loses_a_wait,
    loses_then_is_cancelled,
    is_second_of_two_done,
    is_in_a_gather_that_times_out,
    is_in_a_gather_that_fails,
    is_in_a_gather_that_loses,
    is_in_a_group_that_times_out,
    is_shielded_and_times_out,
    loses_as_a_receive_begins,
    is_cancelled_unless_done,
]
HELPERS = [returns_it, only_signals, has_a_deadline, uses_a_task, gathers]


def test_the_next_receive_gets_what_an_abandoned_helper_took(kit):
    check(play(kit, zip(itertools.cycle(HELPERS), FATES)), [1, 2])


def test_the_next_run_gets_what_an_abandoned_helper_took(kit):
    fates = (
        is_forgotten,
        is_late_in_as_completed,
        loses_a_wait,
        is_forgotten,
        loses_then_is_cancelled,
    )
    check(play(kit, zip(HELPERS, fates, strict=True), continues=True), [1, 2])


def test_a_helper_that_acts_on_a_message_keeps_it(kit):
    cases = [
        (acts, loses_then_is_cancelled),
        (acts, is_in_a_gather_that_times_out),
        (acts_for_ever, is_forgotten),
    ]
    check(play(kit, cases, continues=True), [1, 2])


def test_a_message_that_the_code_has_heard_of_is_not_received_again(kit):
    fates = [
        wins_a_wait,
        is_polled,
        is_found_among_the_done,
        is_in_a_group,
        is_gathered,
        has_a_callback,
    ]
    check(play(kit, zip(itertools.cycle([only_signals, may_act]), fates), continues=True), [2])


def test_a_helper_that_gave_way_takes_the_next_message_once_it_is_awaited(kit):
    check(play(kit, [(returns_it, is_awaited_after_giving_way)]), [])


def test_an_unread_result_that_may_have_had_effects_is_rejected(kit):
    fates = loses_a_wait, is_in_a_gather_that_times_out
    for run in play(kit, [(may_act, fate) for fate in fates]).values():
        assert run.result() == [2]
        assert "Note #1 is now among the rejected entries. The task may_act" in "".join(run.logs)


def test_a_task_whose_message_went_to_a_later_receive_says_so(kit):
    [run] = play(kit, [(returns_it, is_awaited_after_a_later_receive)]).values()
    with pytest.raises(stele.Failed, match="its message Note went to a later receive"):
        run.result()


@app.workflow(messages=[Note])
async def siblings(use: str, seen: list[int]) -> list[int]:
    """Three tasks each wait for a note, and the next run takes any that is left."""
    helper = only_signals if use == "counts" else returns_it
    pending = [asyncio.create_task(helper(seen)) for _ in range(3 if use else 0)]
    if use == "gathers":
        await asyncio.wait(pending, timeout=60)
        await asyncio.sleep(5 * HOUR)
        seen += [note.number for note in await asyncio.gather(*pending)]
        pending = []
    while pending:
        done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
        seen += [0] * len(done) if use == "counts" else [task.result().number for task in done]
        await asyncio.sleep(5 * HOUR)
    if use:
        stele.continue_as_new("", seen)
    while note := await stele.receive(Note, timeout=HOUR):
        seen.append(note.number)
    return seen


def test_tasks_that_lose_together_get_their_messages_once_and_in_order(kit):
    runs = [kit.run(siblings, use, []) for use in ("reads", "gathers", "counts")]
    for number in 1, 2, 3:
        kit.advance(hours=1)
        for run in runs:
            run.send(Note(number))
    kit.advance(hours=30)
    assert [run.result() for run in runs] == [[1, 2, 3], [1, 2, 3], [0, 0, 0]]
