"""`stele serve` and `stele dev`, in processes of their own."""

import asyncio
import json
import socket
import urllib.request

import yarl

from stele.external import TaskClient
from tests.support.apps import activity, write_app
from tests.support.server import TOPICS, depot, start, webhook

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def next_entry(process, event):
    return next(entry for entry in map(json.loads, process.stderr) if event in entry["event"])


async def test_killing_the_server_loses_nothing(engine, shell):
    await engine.deploy(TOPICS)
    await engine.client.submit_many("topic:resize", [{}] * 2, ids=["held", "lapses"])
    process, url, _ = await asyncio.to_thread(start, shell, "serve", STELE_API_TOKEN="s3cret")
    async with TaskClient(url, token="s3cret") as client:
        [held] = await client.fetch_and_lock("w", "resize")
        [lapses] = await client.fetch_and_lock("w", "resize", lock_duration_ms=200)
        process.kill()
        assert "s3cret" not in "".join(process.communicate())

        port = yarl.URL(url).port
        process, *_ = await asyncio.to_thread(start, shell, "serve", port=port)
        await client.complete_task(held, {"n": 1})
        [again] = await client.fetch_and_lock("other", "resize")
        assert again.id == lapses.id
        await client.complete_task(again, {"n": 2})
    assert [await engine.outcome(id) for id in ("held", "lapses")] == [
        {"ok": {"n": n}} for n in (1, 2)
    ]
    process.terminate()
    assert process.wait() == 0 and "Traceback" not in process.stderr.read()


def test_a_server_that_cannot_start_says_what_to_change(shell):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        said = shell.stele("serve", "--port", "0", "--webhook-port", port, status=1).stderr
    assert f"port {port}" in said and "Change --webhook-port" in said
    said = shell.stele("dev", "nowhere", "--port", "0", "--webhook-port", "0", status=1).stderr
    assert "nowhere does not exist" in said


def test_dev_deploys_each_save_and_keeps_the_last_good_code(bare_shell):
    hook = webhook("hi", "() => new Response(obelisk.call('t:app/api.greet', []))")
    entry = activity("greet", "").replace('content = "export default "', 'location = "greet.js"')
    app = write_app(bare_shell.folder, hook, entry, files={"greet.js": "export default ("})
    process, _, hooks = start(bare_shell, "dev", ".")

    def save(code, event):
        (app / "greet.js").write_text(code)
        return next_entry(process, event)

    def greeting():
        with _DIRECT.open(f"{hooks}/hi") as response:
            return response.read().decode()

    save("export default () => 'one'", "Deployed")
    assert greeting() == "one"
    assert "greet.js:2" in save("\nexport default )", "Not deployed")["problem"]
    assert "no default export" in save("", "Not deployed")["problem"]
    assert greeting() == "one"
    save("export default () => 'two'", "Deployed")
    assert greeting() == "two"
    process.terminate()
    assert process.wait() == 0 and "Traceback" not in process.stderr.read()


def test_dev_admits_a_realm_on_each_save_if_it_is_told_to(shell):
    app = write_app(shell.folder / "app", TOPICS, files=depot("one"))
    process, *_ = start(shell, "dev", "app", "--approve", "ns.count")
    (app / "wasm/handlers.ts").write_text(depot("two")["wasm/handlers.ts"])
    next_entry(process, "Deployed")
    assert shell.json("execution", "submit", "-f", "ns.count") == {"ok": {"said": "two"}}
    assert "not_approved" in str(shell.json("execution", "submit", "ns.reset", status=1))
