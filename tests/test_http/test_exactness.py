"""The API drops, changes and leaks nothing in silence."""

from tests.support.apps import activity, workflow

LATER = "2999-01-01T00:00:00.000Z"


async def test_a_start_time_that_would_be_misread_is_refused(engine, site):
    await engine.deploy(activity("act", "() => 1"))
    direct, delayed = {"ffqn": ".../api.act"}, {"ffqn": "t:app-obelisk-schedule/api.act-schedule"}
    for body, words in [
        (direct | {"at": 32472144000}, LATER),
        (direct | {"at": 32472144000.0}, LATER),
        (delayed | {"params": [{"at": {"seconds": 32472144000000}}]}, LATER),
        (delayed | {"params": [{"at": {"seconds": 20300131}}]}, "2030-01-31"),
        (delayed | {"params": [{"in": {"days": 10**8}}]}, "past the year 9999"),
        (delayed | {"params": ["now"], "at": LATER}, "Leave out `at`"),
    ]:
        status, refusal, _ = await site.api("POST", "/v1/executions", body)
        assert status == 400 and words in refusal["err"]
    await site.api("PUT", "/v1/executions/run", direct | {"at": "2999-01-01 00:00:00 UTC"})
    assert (await engine.status())["due"] == LATER


async def test_a_workflows_seed_is_never_shown(engine, site):
    await engine.start(workflow("flow", "() => 1"))
    await engine.call("flow", id="run")
    seed = (await engine.read.history("run")).created.seed
    assert seed
    assert seed not in str(await engine.events())
    for tail in "", "/status", "/events":
        assert seed not in str(await site.get(f"/v1/executions/run{tail}"))
    page = await site.request("GET", f"{site.url}/execution?id=run")
    assert page.status == 200 and seed.encode() not in page.body
