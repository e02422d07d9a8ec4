"""Cancels in a workflow: by a timeout, by a task group, and from outside."""

import asyncio
import contextlib
import math

import pytest
from msgspec import Raw

from stele_core.apps import turns
from tests.test_stele.app.workflow.host import START, Declined, Host, elapsed, with_cleanup, work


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
