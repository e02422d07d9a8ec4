import asyncio

from broker import pacing


async def test_slow_checks_in_a_row_let_other_work_through(monkeypatch):
    clock, order, pacer = [0.0], [], pacing.Pacer()
    monkeypatch.setattr(pacing, "monotonic", lambda: clock[0])

    async def slow_check():
        await pacer.wait()
        clock[0] += 1
        order.append("check")
        asyncio.get_running_loop().call_soon(order.append, "renewal")

    await asyncio.gather(*(slow_check() for _ in range(3)))
    assert order == ["check", "renewal"] * 3
