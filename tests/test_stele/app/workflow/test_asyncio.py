"""The event loop of a workflow: its turns, its order, and what belongs to one run."""

import asyncio
import contextlib
import gc
import sys

import stele
from stele_core.apps import turns
from tests.test_stele.app.workflow.host import Host, elapsed, with_cleanup, work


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
        completed = [await each for each in asyncio.as_completed(plain)]
        return [[each.result() for each in done], completed, tasks[0].get_name()]

    done, completed, name = Host(flow).result
    assert done == [*map(str, range(20)), ["g"], *range(20)]
    assert completed == list(range(20))
    assert name == "Task-2"


def test_as_completed_starts_in_argument_order():
    async def call(index):
        return await work(str(index), 30 - index)

    async def flow():
        return [await each for each in asyncio.as_completed([call(index) for index in range(30)])]

    host = Host(flow)
    assert host.events == [f"start {index}" for index in range(30)]
    assert host.result == [str(index) for index in reversed(range(30))]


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
