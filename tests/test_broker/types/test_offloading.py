import asyncio
import threading

import pytest

from broker.types import offloading


async def test_a_small_value_is_checked_on_the_loop():
    assert await offloading.check(100, threading.current_thread) is threading.current_thread()


async def test_the_loop_and_smaller_checks_go_on_during_a_large_one():
    released = threading.Event()
    large = asyncio.create_task(offloading.check(4 << 20, released.wait, 60))
    await asyncio.sleep(0)
    assert await offloading.check(100 << 10, str.upper, "medium") == "MEDIUM"
    assert not large.done()
    released.set()
    assert await large


@pytest.mark.parametrize("size", [1, 4 << 20])
async def test_a_refusal_reaches_the_caller(size):
    with pytest.raises(ValueError, match="invalid literal"):
        await offloading.check(size, int, "x")


async def test_slow_checks_of_small_values_let_other_work_through(monkeypatch):
    clock, order = [100.0], []
    monkeypatch.setattr(offloading, "monotonic", lambda: clock[0])
    monkeypatch.setattr(offloading, "_next_inline", 0.0)

    def renew():
        order.append("renewal")
        clock[0] += 1

    def slow_check():
        clock[0] += 1
        order.append("check")
        asyncio.get_running_loop().call_soon(renew)

    await asyncio.gather(*(offloading.check(1, slow_check) for _ in range(3)))
    assert order == ["check", "renewal"] * 3
