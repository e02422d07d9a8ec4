import asyncio
import contextlib
import gc
import math
import sys
import time

import pytest
from msgspec import Raw

import stele
from stele_core.apps import turns
from tests.test_stele.app.workflow.host import START, Declined, Host, work


def elapsed():
    return round(time.time() - START / 1000, 3)


async def with_cleanup(name, seconds=1):
    try:
        await work(name, 100)
    finally:
        await work(f"undo {name}", seconds)


def test_steps_that_are_gathered_start_in_one_turn():
    async def flow():
        return await asyncio.gather(work("a", 3), work("b", 1), asyncio.sleep(2, "slept"))

    host = Host(flow)
    assert host.result == ["a", "b", "slept"]
    assert [operation[:2] for operation in host.turns[0]] == [
        ["call", 1],
        ["call", 2],
        ["timer", 3],
    ]


def test_a_plain_chain_neither_reads_the_clock_nor_draws_entropy():
    async def flow():
        await work("a")
        await asyncio.sleep(0.0001)
        return stele.current().id

    host = Host(flow)
    assert host.result == "run-1"
    assert host.turns[1:] == [[["timer", 2, 1]], []]
    assert "entropy" not in vars(host.run)


def test_a_timeout_cancels_the_child_and_waits_for_it_to_stop():
    async def flow():
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(work("slow", 100), 0.3)
        await work("next")

    host = Host(flow).finish()
    assert host.events == ["start slow", "cancel slow", "end slow", "start next", "end next"]
    assert host.operations("timer") == [[1, 300]]


def test_a_child_that_succeeds_despite_its_cancel_is_logged():
    async def flow():
        await asyncio.wait_for(work("slow", 100), 1)

    host = Host(flow)
    host.step()
    answer = turns.Answer("child-2", Raw(b'{"ok":"slow"}'))
    progress = host.run.advance(turns.Reply(START, [(2, answer)]))
    assert b"TimeoutError" in progress.ending.value
    assert "steps.work succeeded as child-2 before its cancel" in progress.operations[0].message


def test_what_is_cancelled_in_the_turn_that_made_it_costs_nothing():
    async def flow():
        async with asyncio.timeout(5):
            tasks = [asyncio.create_task(work("a")), asyncio.create_task(asyncio.sleep(9))]
            await asyncio.sleep(0)
        for task in tasks:
            task.cancel()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(work("b"), 0)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0):
                await asyncio.sleep(math.inf)
        await work("c")

    host = Host(flow).finish()
    assert host.turns == [[["call", 1, "steps.work", {"name": "c"}, *[None] * 3], ["clock"]], []]


def test_polling_with_sleep_zero_sees_a_result_and_computing_is_not_held_up(monkeypatch):
    monkeypatch.setattr("stele.app.workflow.run.ITERATIONS_PER_TURN", 10)

    async def flow():
        task = asyncio.create_task(work("a"))
        while not task.done():
            await asyncio.sleep(0)
        async with asyncio.timeout(3600):
            for _ in range(25):
                await asyncio.sleep(0)
        return elapsed()

    host = Host(flow)
    assert host.result == 1.015
    host.crash()


def test_sets_of_tasks_and_futures_are_in_argument_order():
    async def flow():
        plain = [asyncio.Future() for _ in range(20)]
        for index, future in enumerate(plain):
            future.set_result(index)
        tasks = [asyncio.create_task(work(str(index))) for index in range(20)]
        done, _ = await asyncio.wait([*tasks, asyncio.gather(work("g")), *plain])
        completed = [await it for it in asyncio.as_completed(plain)]
        return [[it.result() for it in done], completed, tasks[0].get_name()]

    done, completed, name = Host(flow).result
    assert done == [*map(str, range(20)), ["g"], *range(20)]
    assert completed == list(range(20))
    assert name == "Task-2"


def test_as_completed_starts_in_argument_order():
    async def call(index):
        return await work(str(index), 30 - index)

    async def flow():
        return [await it for it in asyncio.as_completed([call(index) for index in range(30)])]

    host = Host(flow)
    assert host.events == [f"start {index}" for index in range(30)]
    assert host.result == [str(index) for index in reversed(range(30))]


def test_a_task_group_cancels_the_siblings_of_a_failure():
    async def flow():
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(with_cleanup("a"))
                group.create_task(work("b", fails=True))
        except* Declined:
            pass
        return elapsed()

    assert Host(flow).result == 2.005


@pytest.mark.parametrize("cancel_at", [0.5, 4])
def test_a_task_group_that_fails_neither_loses_nor_repeats_a_cancel(cancel_at):
    async def flow():
        cancels = 0
        for is_group in False, True, False, False:
            try:
                if is_group:
                    async with asyncio.TaskGroup() as group:
                        group.create_task(with_cleanup("a", 5))
                        group.create_task(work("b", fails=True))
                else:
                    await asyncio.sleep(1)
            except ExceptionGroup:
                pass
            except asyncio.CancelledError:
                cancels += 1
        return cancels

    assert Host(flow, cancel_at=cancel_at).result == 1


def test_a_cancel_from_outside_lets_every_cleanup_finish():
    async def flow():
        await asyncio.gather(with_cleanup("a", 1), with_cleanup("b", 9))

    host = Host(flow, cancel_at=5).finish()
    assert host.ending.kind == "cancelled"
    assert host.events[-2:] == ["end undo a", "end undo b"]
    assert "cancel undo b" not in host.events
    assert host.operations("log") == []


def test_a_step_begun_after_the_cancel_outlasts_the_failure_of_its_sibling():
    async def flow():
        try:
            await asyncio.sleep(100)
        finally:
            await asyncio.gather(work("a", 1, fails=True), work("b", 9))

    host = Host(flow, cancel_at=5)
    assert host.error == "Declined: a"
    assert host.events == ["start a", "start b", "end a", "end b"]


def test_a_timeout_still_cancels_after_a_cancel_from_outside():
    async def flow():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(work("a", 100), 1)
        return elapsed()

    assert Host(flow, cancel_at=5).result == 6.005


def test_a_result_that_comes_with_the_cancel_is_delivered_first():
    async def flow():
        held = await work("a", 5)
        try:
            await work("never")
        except asyncio.CancelledError:
            return held

    host = Host(flow, cancel_at=5)
    assert host.result == "a"
    assert host.events == ["start a", "end a"]


def test_a_step_that_succeeds_despite_a_cancel_from_outside_can_be_undone():
    async def flow():
        charged = await work("charge", 9)
        try:
            await work("ship")
        except asyncio.CancelledError:
            await work(f"undo {charged}")
            raise

    host = Host(flow, cancel_at=5)
    host.step()
    answer = turns.Answer("child-1", Raw(b'{"ok":"charge"}'))
    progress = host.run.advance(turns.Reply(START, [(1, answer)]))
    assert progress.operations == [turns.Call(2, "steps.work", Raw(b'{"name":"undo charge"}'))]
    assert host.run.advance(turns.Reply(START, [(2, answer)])).ending.kind == "cancelled"


def test_a_gather_that_lacks_await_fails_unless_it_has_finished():
    async def flow():
        asyncio.gather(work("a"))
        await work("b", 2)
        asyncio.gather(work("c"), work("d"))

    line = flow.__code__.co_firstlineno + 3
    assert f"asyncio.gather at test_asyncio.py:{line} was never awaited" in Host(flow).error


def test_a_shielded_task_finishes_after_a_cancel_from_outside():
    async def both():
        await asyncio.gather(work("a", 9))
        await work("b")

    async def flow():
        await asyncio.shield(both())

    host = Host(flow, cancel_at=5).finish()
    assert host.ending.kind == "cancelled"
    assert host.events == ["start a", "end a", "start b", "end b"]


def test_a_shielded_task_that_can_never_finish_does_not_block_a_cancel():
    async def flow():
        await asyncio.shield(asyncio.Event().wait())

    assert Host(flow, cancel_at=5).finish().ending.kind == "cancelled"


def test_awaiting_a_cancelled_task_is_a_failure_and_not_a_cancel():
    async def flow():
        task = asyncio.create_task(work("a"))
        task.cancel()
        await task

    assert Host(flow).error == "CancelledError: "


def test_tasks_that_are_left_are_cancelled_and_named():
    async def poll():
        with contextlib.suppress(ExceptionGroup):
            async with asyncio.TaskGroup() as group:
                group.create_task(work("x", fails=True))
        await with_cleanup("a")

    async def flow():
        asyncio.create_task(poll())  # noqa: RUF006
        await asyncio.sleep(2)
        gc.collect()

    host = Host(flow)
    assert host.result is None
    assert host.events[-4:] == ["cancel a", "end a", "start undo a", "end undo a"]
    [[level, message]] = host.operations("log")
    assert level == "warn"
    assert f"poll from test_asyncio.py:{flow.__code__.co_firstlineno + 1} had not" in message


def test_a_task_that_fails_and_is_never_awaited_fails_the_workflow():
    async def flow():
        asyncio.create_task(work("a", fails=True))  # noqa: RUF006
        for _ in range(40):
            await asyncio.create_task(work("b"))

    host = Host(flow)
    assert host.error == "Declined: a"
    assert "The task steps.work from test_asyncio.py" in host.ending.traceback


@pytest.mark.parametrize("watch", [lambda it: asyncio.wait([it]), asyncio.shield, asyncio.gather])
def test_an_error_that_was_waited_for_and_not_read_is_logged(watch):
    async def flow():
        waiting = asyncio.ensure_future(watch(asyncio.create_task(work("a", fails=True))))
        await asyncio.wait([waiting])

    host = Host(flow)
    assert host.result is None
    [[level, message]] = host.operations("log")
    assert level == "error"
    assert "Declined: a" in message


@pytest.mark.parametrize(("make", "name"), [(work, "steps.work"), (asyncio.sleep, "sleep")])
def test_a_statement_that_lacks_await_fails_before_the_next_step(make, name):
    async def flow():
        make("a")
        await work("b")

    host = Host(flow)
    line = flow.__code__.co_firstlineno + 1
    assert f"The call of {name} at test_asyncio.py:{line} was never awaited" in host.error
    assert host.events == []


def test_a_step_that_is_kept_and_never_awaited_fails_at_the_end():
    async def flow():
        step = work("a")
        await work("b")
        return step

    line = flow.__code__.co_firstlineno + 1
    assert f"steps.work at test_asyncio.py:{line} was never awaited" in Host(flow).error


def test_the_steps_of_a_cancelled_task_need_not_be_awaited():
    async def limited(semaphore, step):
        async with semaphore:
            await step

    async def flow():
        semaphore = asyncio.Semaphore(1)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(1.5):
                await asyncio.gather(*(limited(semaphore, work(name)) for name in "abcd"))

    assert Host(flow).result is None


def test_a_step_cannot_be_awaited_twice():
    async def flow():
        step = work("a")
        await step
        await step

    assert "already awaited" in Host(flow).error


def test_a_generator_is_closed_by_a_break_or_else_at_the_end():
    async def pages(name):
        try:
            yield 1
        finally:
            await work(f"close {name}")

    async def flow():
        cycle = [pages("kept")]
        cycle.append(cycle)
        await anext(cycle[0])
        del cycle
        gc.collect()
        async for _ in pages("broken"):
            break
        await work("last", 5)

    starts = [event for event in Host(flow).finish().events if event.startswith("start")]
    assert starts == ["start last", "start close broken", "start close kept"]


def test_closing_a_run_unwinds_it_inside_another_run_without_touching_that():
    unwound = []

    async def child():
        try:
            await with_cleanup("a")
        finally:
            unwound.append(stele.current().id)

    async def evicted():
        async with asyncio.TaskGroup() as group:
            group.create_task(child())
            while len(unwound) < 5:
                try:
                    await asyncio.sleep(1)
                except asyncio.CancelledError:
                    unwound.append("cancelled")

    first = Host(evicted)

    async def other():
        first.run.close()
        return await work("b")

    assert Host(other).finish().events == ["start b", "end b"]
    assert unwound == ["run-1"]


def test_a_step_belongs_to_its_own_run():
    kept = []

    async def maker():
        kept.append(work("a"))
        await asyncio.sleep(1)

    async def taker():
        await kept[0]

    host = Host(maker)
    assert "cannot await another run's call of steps.work" in Host(taker).error
    host.run.close()


def test_a_run_can_be_advanced_from_a_task_of_another_loop():
    async def flow():
        return await asyncio.create_task(work("a"))

    async def outer():
        task = asyncio.current_task()
        assert Host(flow).result == "a"
        await asyncio.sleep(0)
        assert asyncio.current_task() is task

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(outer())


def test_an_exit_in_any_task_fails_the_run_and_not_the_process():
    async def leave():
        sys.exit(3)

    async def flow():
        await asyncio.gather(leave(), work("a"))

    assert Host(flow).error == "SystemExit: 3"


def test_a_retry_is_told_which_steps_are_still_awaited():
    async def pair():
        await asyncio.gather(work("lost 1", 9), work("lost 2", 9))

    async def flow():
        await asyncio.wait([asyncio.create_task(pair())], timeout=1)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.shield(work("lost 3", 9)), 1)
        await asyncio.gather(work("awaited"))

    host = Host(flow)
    host.step()
    host.step()
    numbers = {params["name"]: number for number, _, params, *_ in host.operations("call")}
    progress = host.run.advance(turns.Reply(0, ask_awaited=list(numbers.values())))
    assert len(numbers) == 4
    lost = [number for name, number in numbers.items() if name.startswith("lost")]
    assert progress.operations == [turns.Awaited([numbers["awaited"]], lost)]
    host.finish()


def test_a_plain_coroutine_that_is_kept_and_never_awaited_fails_at_the_end():
    async def flow():
        calls = [with_cleanup(name) for name in "ab"]
        await work("c")
        return len(calls)

    assert "A call of with_cleanup was never awaited" in Host(flow).error


def test_a_plain_coroutine_need_not_be_awaited_if_it_is_closed_or_its_task_is_cancelled():
    async def limited(semaphore, call):
        async with semaphore:
            await call

    async def flow():
        with_cleanup("unwanted").close()
        semaphore = asyncio.Semaphore(1)
        calls = (limited(semaphore, asyncio.sleep(1)) for _ in range(4))
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*calls), 1.5)
        await work("after")

    assert Host(flow).result is None


async def in_gather(calls):
    await asyncio.gather(*calls, return_exceptions=True)


async def in_task_group(calls):
    async with asyncio.TaskGroup() as group:
        for call in calls:
            group.create_task(call)


@pytest.mark.parametrize("run_all", [in_gather, in_task_group])
def test_a_step_of_a_group_that_succeeds_despite_a_cancel_from_outside_can_be_undone(run_all):
    async def flow():
        holds = []

        async def reserve(name):
            holds.append(await work(name, 9))
            await work(f"confirm {name}")

        try:
            await run_all([reserve("a"), reserve("b")])
        except asyncio.CancelledError:
            await work(f"undo {' '.join(holds)}")
            raise

    host = Host(flow, cancel_at=5)
    host.step()
    succeeded = turns.Answer("child-1", Raw(b'{"ok":"a"}'))
    stopped = turns.Answer("child-2", Raw(b'{"execution_failed":{"kind":"cancelled"}}'))
    assert host.run.advance(turns.Reply(START, [(1, succeeded)])).operations == []
    progress = host.run.advance(turns.Reply(START, [(2, stopped)]))
    assert progress.operations == [turns.Call(3, "steps.work", Raw(b'{"name":"undo a"}'))]
    assert host.run.advance(turns.Reply(START, [(3, succeeded)])).ending.kind == "cancelled"
