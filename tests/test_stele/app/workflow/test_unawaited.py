"""Steps, tasks and coroutines that a workflow makes and never awaits."""

import asyncio
import contextlib
import gc

import pytest

from tests.test_stele.app.workflow.host import Host, with_cleanup, work


def test_a_gather_that_lacks_await_fails_unless_it_has_finished():
    async def flow():
        asyncio.gather(work("a"))
        await work("b", 2)
        asyncio.gather(work("c"), work("d"))

    line = flow.__code__.co_firstlineno + 3
    assert f"asyncio.gather at test_unawaited.py:{line} was never awaited" in Host(flow).error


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
    assert f"poll from test_unawaited.py:{flow.__code__.co_firstlineno + 1} had not" in message


def test_a_task_that_fails_and_is_never_awaited_fails_the_workflow():
    async def flow():
        asyncio.create_task(work("a", fails=True))  # noqa: RUF006
        for _ in range(40):
            await asyncio.create_task(work("b"))

    host = Host(flow)
    assert host.error == "Declined: a"
    assert "The task steps.work from test_unawaited.py" in host.ending.traceback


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
    assert f"The call of {name} at test_unawaited.py:{line} was never awaited" in host.error
    assert host.events == []


def test_a_step_that_is_kept_and_never_awaited_fails_at_the_end():
    async def flow():
        step = work("a")
        await work("b")
        return step

    line = flow.__code__.co_firstlineno + 1
    assert f"steps.work at test_unawaited.py:{line} was never awaited" in Host(flow).error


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
