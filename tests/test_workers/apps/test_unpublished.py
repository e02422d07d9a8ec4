"""A caller that is rolled out before the workers does not lose its calls."""

import pytest

import stele
from broker.apps import unpublished
from broker.deploy.publish import undeploy
from broker.maintenance.unused_code import UnusedCodeCollector
from stele.views import blocked_reasons
from tests.support.apps import realm
from tests.support.engine import PATIENCE
from tests.support.python_apps import serve

OLD = """
    @app.activity
    def add(a: int, b: int) -> int:
        return a + b
    """
NEW = (
    OLD
    + """
    @app.activity(concurrency=1, limit_key="a")
    def double(a: int) -> int:
        return 2 * a

    @app.workflow
    async def flow(a: int) -> int:
        return await double(await add(a, 1))
    """
)


async def test_calls_wait_for_their_function_and_can_be_cancelled_and_repeated(engine):
    app = stele.App("shop", url=engine.url)

    @app.activity
    def double(a: int) -> int: ...

    @app.workflow
    async def flow(a: int) -> int: ...

    await engine.worker()
    await serve(engine, OLD)
    runs = [await double.options(id="once").astart(4), await flow.astart(4)]
    unwanted = [await double.astart(0), await flow.astart(0)]
    for run in unwanted:
        await run.accepted(PATIENCE)
        await run.cancel(PATIENCE)
        await engine.reach(run.id, outcome_kind="cancelled")
    assert [(await run.status(PATIENCE))["state"] for run in runs] == ["queued", "queued"]
    catalog = await engine.registry.refresh()
    reasons = blocked_reasons.unrunnable(
        [], await engine.read.backlogs(), await engine.read.workers(), catalog
    )
    why = "no worker of the app shop has published it yet"
    assert reasons == {"shop.double": why, "shop.flow": why}

    await serve(engine, NEW)
    runs.append(await double.options(id="once").astart(4))
    assert [await run.result(PATIENCE) for run in runs] == [8, 10, 8]
    app.close()


async def test_other_calls_of_unknown_functions_are_rejected(engine, monkeypatch):
    async def code(**fields):
        return (await engine.send(**fields))["outcome"]["rejected"]["code"]

    monkeypatch.setattr(unpublished, "MAX_PLACEHOLDERS", 1)
    await engine.start(files=realm("export function verb() {}", verb={}))
    assert await code(function="shop.mistyped") == "unknown_function"
    assert await code(function="other.name", app="shop") == "invalid_request"
    assert await code(function="shop.name", app="shop", kind="stub") == "invalid_request"
    assert await code(function="ns.name", app="ns") == "conflict"
    assert await code(function="shop.first", app="shop", params="[1]") == "unknown_function"
    assert await code(function="shop.second", app="shop") == "unknown_function"

    await UnusedCodeCollector(engine.journal, engine.registry).sweep()
    assert list(engine.registry.catalog.functions) == ["ns.verb"]
    with pytest.raises(Exception, match="No app"):
        await undeploy("shop", engine.journal, engine.registry)
