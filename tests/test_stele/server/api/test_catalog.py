"""Schedules and realm admission, over HTTP."""

from tests.support.apps import ADD
from tests.support.engine import until
from tests.support.server import ADMISSION, TOPICS, depot

YEARLY = {"cron": "0 0 1 1 *", "function": ".../api.add", "params": [1, 2]}


async def test_a_schedule_is_added_ticks_and_is_paused_and_removed(engine, site):
    await engine.start(ADD)
    path = "/v1/schedules/sums"
    added = (await site.api("PUT", path, YEARLY | {"timezone": "Asia/Tokyo"})).body
    assert (added["function"], added["next"][0][4:]) == ("t:app/api.add", "-12-31T15:00:00.000Z")
    assert (await site.api("PUT", f"{path}/pause")).body["state"] == "paused"
    assert (await site.api("PUT", f"{path}/resume")).body["state"] == "active"

    await site.api("PUT", "/v1/schedules/often", YEARLY | {"cron": "* * * * * *"})

    async def ticked():
        return (await site.get("/v1/schedules/often"))["last"]

    assert await engine.outcome(await until(ticked)) == {"ok": 3}
    pages = await site.pages("/v1/schedules?length=1")
    assert [schedule["name"] for [schedule] in pages] == ["often", "sums"]
    assert [(await site.api("DELETE", path)).status for _ in range(2)] == [200, 404]


async def test_a_schedule_that_cannot_run_is_refused(engine, site):
    await engine.deploy(ADD)
    for name, change, status in [
        ("a%20b", {}, 400),
        *(("s", {"cron": cron}, 400) for cron in ("", "often", "0 0 31 2 *", "\0", "*/0 * * * *")),
        *(("s", {"timezone": zone}, 400) for zone in ("", "Mars", "../x", "Asia", "\0", "x" * 999)),
        ("s", {"params": ["one", 2]}, 400),
        ("s", {"function": "nothing"}, 404),
        ("s", {"overlap": "queue"}, 422),
    ]:
        assert (await site.api("PUT", f"/v1/schedules/{name}", YEARLY | change)).status == status
    assert await site.get("/v1/schedules") == []


async def test_handlers_run_only_as_admitted_and_an_old_preview_changes_nothing(engine, site):
    async def call(name):
        status, body, _ = await site.api("POST", "/v1/executions?follow=true", {"ffqn": name})
        return body["ok"]["said"] if "ok" in body else status

    async def preview():
        view = (await site.api("POST", f"{ADMISSION}/preview", {})).body
        return view, {key: view[key] for key in ("previewDigest", "expectedRevision")}

    async def decide(verb, body):
        return (await site.api("POST", f"{ADMISSION}/{verb}", body)).status

    assert await decide("preview", {}) == 404
    await engine.deploy(TOPICS, files=depot("one"))
    await engine.worker()
    assert await call("ns.count") == 403
    _, first = await preview()
    assert await decide("adopt", {"handlers": ["all"]}) == 422
    assert await decide("adopt", first | {"handlers": ["ns.cont"]}) == 404
    assert await decide("adopt", first | {"handlers": ["ns.count"]}) == 200
    assert await decide("adopt", first | {"handlers": ["ns.reset"]}) == 409
    assert [await call("ns.count"), await call("ns.reset")] == ["one", 403]

    _, before_deploy = await preview()
    await engine.deploy(TOPICS, files=depot("two"))
    assert (await decide("upgrade", before_deploy), await call("ns.count")) == (409, "one")
    view, current = await preview()
    assert "'two'" in view["code_changes"].replace('"', "'")
    assert (await decide("upgrade", current), await call("ns.count")) == (200, "two")

    assert await decide("revoke", {"expectedRevision": current["expectedRevision"]}) == 409
    assert (await decide("revoke", {}), await call("ns.count")) == (200, 403)
    assert [(each["name"], each["approved"]) for each in await site.get("/v1/realms")] == [
        ("depot", [])
    ]
