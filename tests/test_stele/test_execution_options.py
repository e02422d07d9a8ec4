"""Tags, priority and debounce over HTTP, on the command line and in the web UI."""

import asyncio
import json

from journal.journal import open_journal
from journal.read.listing import Filter
from tests.support import python_apps
from tests.support.apps import ADD, API
from tests.support.engine import Engine
from tests.test_stele.server.ui.support import Visitor

MARKUP = "<b>a & b</b>"
DEBOUNCE = {"debounce_key": "sum", "debounce_ms": 3_600_000}
TYPIST = """
@app.activity
def save(key: str, text: str) -> str:
    stele.set_tags(saved=key)
    return text

@app.workflow
async def typist(keys: list[str]) -> list[str]:
    started = []
    for text in "old", "new":
        for key in keys:
            run = await save.options(debounce_key=key, debounce_ms=3_600_000).astart(key, text)
            started.append(run.id)
    return started
"""


async def test_every_route_sets_the_options_and_selects_by_tag(engine, site, shell):
    async def stele(*arguments, status=0):
        return await asyncio.to_thread(shell.stele, "execution", *arguments, status=status)

    await engine.deploy(ADD)
    call = {"ffqn": f"{API}.add", "params": [1, 2]}
    options = {"tags": {"customer": "42", "note": MARKUP}, "priority": 3, **DEBOUNCE}
    assert (await site.api("PUT", "/v1/executions/first", call | options)).status == 201
    assert (await site.api("PUT", "/v1/executions/plain", call)).status == 201
    merged = await site.api("PUT", "/v1/executions/second", call | DEBOUNCE)
    assert (merged.status, merged.body) == (200, {"ok": "first"})
    assert (await site.get("/v1/executions/second/status"))["tags"] == options["tags"]
    refused = await site.api("POST", "/v1/executions", call | {"debounce_key": "sum"})
    assert refused.status == 400 and "needs debounce_ms" in json.dumps(refused.body)

    flags = "--tag customer=42 --tag via=cli --priority -2 --debounce-key k --debounce-ms 9000000"
    await stele("submit", "-e", "typed", *flags.split(), f"{API}.add", "[3, 4]")
    [typed] = await site.get("/v1/executions?tag=customer%3D42&tag=via%3Dcli")
    assert (typed["id"], typed["priority"], typed["debounce_key"]) == ("typed", -2, "k")
    assert (await site.api("GET", "/v1/executions?tag=customer")).status == 400

    visitor = Visitor(site)
    listed = await visitor.get("executions", tag=f"note={MARKUP}")
    assert 'id="x-first"' in listed.html and 'id="x-typed"' not in listed.html
    shown = await visitor.run("second")
    assert f"note={MARKUP}" in shown.text
    assert MARKUP not in listed.html + shown.html

    await stele("cancel", "--tag", "customer=42", "--yes")
    cancelled = await engine.journal.listing.page(Filter(outcomes=("cancelled",)), 9)
    assert [execution.id for execution in cancelled] == ["typed", "first"]


async def test_a_workflow_debounces_keys_of_every_shard(url, tmp_path, log):
    async with open_journal(f"{url}?shards=2") as journal:
        engine = Engine(f"{url}?shards=2", tmp_path, journal)
        try:
            await python_apps.serve(engine, TYPIST)
            keys = ["a", "d"]
            assert [journal.first.owns_debounce(key) for key in keys] == [False, True]
            started = (await python_apps.call(engine, "typist", keys))["ok"]
            merged = [await engine.read.execution(id) for id in started]
            assert [execution.id for execution in merged] == started[:2] * 2
            for key, id in zip(keys, started[2:], strict=True):
                params = (await engine.read.history(id)).created.params
                assert json.loads(bytes(params)) == {"key": key, "text": "new"}
            assert await python_apps.call(engine, "save", "z", "text", id="z") == {"ok": "text"}
            assert (await engine.status("z"))["tags"] == {"saved": "z"}
        finally:
            await engine.close()
            await engine.redis.aclose()
