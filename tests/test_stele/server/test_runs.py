"""Reading an id's earlier runs in the API and the pages."""

from tests.support.python_apps import call, serve
from tests.test_stele.server.ui.support import Visitor

APP = """
@app.activity
async def step() -> None: ...

@app.workflow
async def flow(round: int = 1) -> int:
    print("round", round)
    await step()
    return round if round == 3 else stele.continue_as_new(round + 1)
"""


async def test_earlier_runs_are_listed_and_read_by_their_own_ids(engine, site):
    await serve(engine, APP)
    await call(engine, "flow", id="run")
    runs = await site.get("/v1/executions/run/runs")
    assert [(run["run"], run["id"], run["outcome_kind"]) for run in runs] == [
        (3, "run", "ok"),
        (2, "run.g:run-2", "continued"),
        (1, "run.g:run-1", "continued"),
    ]
    assert await site.get("/v1/executions/run/runs?length=1&cursor=3") == runs[1:2]
    assert await site.get("/v1/executions/run.g:run-2?follow=true") == {"ok": None}
    [line] = await site.get("/v1/executions/run.g:run-2/logs")
    assert line["message"] == "round 2"
    [response] = await site.get("/v1/executions/run.g:run-2/responses")

    visitor = Visitor(site)
    latest = await visitor.run()
    second = await visitor.get(latest.link("run.g:run-2"))
    assert "An earlier run of run" in second.text and "Retry" not in second.text
    assert "round 2" in second.part("logs") and "shop.step" in second.rows[1]
    assert "A step of run.g:run-2" in (await visitor.run(response["id"])).text
