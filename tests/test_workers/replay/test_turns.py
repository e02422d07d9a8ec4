"""A real Python workflow, whose turns a real worker serves."""

from tests.support.python_apps import call, serve

APP = """
@app.activity
async def add(a: int, b: int) -> int:
    return a + b

@app.activity(retries=0)
async def divide(a: int, b: int) -> float:
    return a / b

@app.workflow
async def chain() -> int:
    return await add(await add(1, 2), 4)

@app.workflow
async def fan_out(count: int) -> int:
    return sum(await asyncio.gather(*(add(n, 1) for n in range(count))))

@app.workflow
async def traced() -> str:
    try:
        await divide(1, 0)
    except stele.Failed as error:
        return error.traceback
    return ""
"""


async def test_steps(engine):
    await serve(engine, APP)
    assert await call(engine, "chain", id="run") == {"ok": 7}
    print(await engine.events())
    assert await call(engine, "fan_out", 300) == {"ok": sum(range(1, 301))}
    assert "a / b" in (await call(engine, "traced"))["ok"]
