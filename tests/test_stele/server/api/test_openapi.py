"""The OpenAPI file against the server. `ServerHarness.api` checks other tests' answers too."""

import re

import openapi_spec_validator
import yaml

from stele.server.api.request import inputs_of
from tests.support.apps import workflow
from tests.support.bpmn import on, process, start
from tests.support.engine import until
from tests.support.python_apps import serve
from tests.support.server import ADMISSION, OPENAPI, TASKS, TOPICS, depot

RUN = "/v1/executions/run"
DEAF = """
import dataclasses
@app.workflow(messages=[dataclasses.make_dataclass("Hi", [])])
async def deaf() -> None:
    await asyncio.sleep(3600)
"""
OPERATIONS = {
    f"{method.upper()} {path.replace('{', ':').replace('}', '')}": operation["operationId"]
    for path, item in OPENAPI["paths"].items()
    for method, operation in item.items()
    if method != "parameters"
}


async def test_the_file_is_valid_and_names_exactly_the_servers_routes(site):
    openapi_spec_validator.validate(OPENAPI)
    assert OPERATIONS.keys() == site.server.routes.keys()


async def test_each_route_takes_exactly_the_query_keys_and_the_body_that_the_file_lists(site):
    shared = OPENAPI["components"]["parameters"]
    for route, handler in site.server.routes.items():
        method, path = route.split()
        operation = OPENAPI["paths"][re.sub(r":(\w+)", r"{\1}", path)][method.lower()]
        listed = [
            shared[each["$ref"].rpartition("/")[2]] if "$ref" in each else each
            for each in operation.get("parameters", [])
        ]
        inputs = inputs_of(handler)
        assert set(inputs.query) == {each["name"] for each in listed}, route
        assert inputs.body == ("requestBody" in operation), route
        status, refusal, _ = await site.api(method, f"{path}?customer=42")
        assert status == 400 and "customer" in str(refusal), route


async def test_every_operation_answers_as_the_file_says(engine, site):
    code = """() => {
      console.log("hello");
      obelisk.createJoinSet().submitDelay({ days: 1 });
      obelisk.call("topic:resize", {});
      obelisk.sleep({ days: 1 }) }"""
    await engine.start(TOPICS, workflow("flow", code), files=depot())
    await site.api("POST", "/v1/executions", {"ffqn": "topic:mail", "params": {"to": "ada"}})
    await site.api("PUT", RUN, {"ffqn": ".../api.flow"})
    for verb, fields in ("failure", {"error_message": "", "retries": 1}), ("complete", {}):
        [task] = await site.fetch("resize")
        await site.report(task, "extend-lock", new_duration_ms=60_000)
        await site.api("POST", f"{TASKS}/check-locks", {"worker_id": "x", "ids": [task["id"]]})
        await site.report(task, verb, **fields)
    delay, *_ = await until(lambda: engine.events(kind="delayed"))
    await site.api("PUT", f"/v1/delays/{delay['id']}/cancel")
    await site.api("PUT", f"{RUN}/stub?join_set=later", {"ok": 1})
    for verb in "pause", "unpause", "cancel?force=true":
        await site.api("PUT", f"{RUN}/{verb}")
    for tail in "?follow=true", "/status", "/events", "/responses", "/logs", "/runs":
        assert await site.get(RUN + tail)
    assert await site.get(f"{RUN}/state") == {"ok": None}
    assert await site.get((await site.api("POST", f"{RUN}/stream-link")).body["ok"])
    for path in (
        "/v1/executions",
        "/v1/execution-id",
        "/v1/functions",
        TASKS,
        "/metrics",
        "/healthz",
    ):
        assert await site.get(path)
    for verb in "pause", "resume":
        await site.api("PUT", f"/v1/functions/topic:*/{verb}")
    await site.api("PUT", f"{RUN}/retry?from_start=true")
    for path in "/v1/executions?function=*&dry_run=true", RUN:
        await site.api("DELETE", path)

    await engine.send(function="missing")
    [rejected] = await site.get("/v1/rejected")
    for path in f"/v1/rejected/{rejected['id']}", "/v1/rejected":
        await site.api("DELETE", path)

    daily = "/v1/schedules/daily"
    await site.api("PUT", daily, {"cron": "0 0 1 1 *", "function": "topic:mail", "params": {}})
    for verb in "pause", "resume":
        await site.api("PUT", f"{daily}/{verb}")
    for path in daily, "/v1/schedules", "/v1/realms":
        assert await site.get(path)
    await site.api("DELETE", daily)
    for verb, fields in ("adopt", {"handlers": ["all"]}), ("upgrade", {}):
        preview = (await site.api("POST", f"{ADMISSION}/preview", {})).body
        quoted = {key: preview[key] for key in ("previewDigest", "expectedRevision")}
        await site.api("POST", f"{ADMISSION}/{verb}", quoted | fields)
    await site.api("POST", f"{ADMISSION}/revoke", {})
    await serve(engine, DEAF)
    await site.api("POST", "/v1/executions/deaf/messages", {"name": "Hi", "function": "shop.deaf"})
    assert await site.get("/v1/executions/deaf/messages")
    assert yaml.safe_load(await site.get("/v1/openapi.yaml")) == OPENAPI

    await engine.deploy(
        app="bpmn", files={"p.bpmn": process("p", first=start(event=on("message", "a")))}
    )
    run = (await site.api("POST", "/v1/process-instances", {"process_definition_id": "p"})).body
    assert await site.get(f"/v1/process-instances/{run['id']}")
    await site.api("POST", "/v1/messages", {"message_name": "a"})
    await site.api("POST", "/v1/signals/bell", {})
    assert site.operations == set(OPERATIONS.values()) - {"deployProcess"}  # which always refuses
