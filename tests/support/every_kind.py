"""Finished runs of every kind, with one text in every place that a run stores a user's data."""

import json

from tests.support.apps import API, ASK, activity, realm, workflow
from tests.support.bpmn import element, path, process, script
from tests.support.engine import KEYS, until
from tests.support.python_apps import serve
from tests.support.server import TOPICS, webhook

TEXT = "text: string"
JAVASCRIPT = (
    activity("echo", "(text) => { console.log(text); return text }", TEXT),
    activity("fail", "(text) => { throw new Error(text) }", TEXT, max_retries=1),
    ASK,
    workflow("inner", "(text) => { console.log(text); return api.echo(text) }", TEXT),
    workflow("flow", "(text) => [api.inner(text), api.ask()]", TEXT),
    workflow("doomed", "(text) => [api.ask(), api.fail(text)]", TEXT),
    webhook("hook", f"async (r) => new Response(obelisk.call('{API}.inner', [await r.text()]))"),
    TOPICS,
)
HANDLER = f"export const relay = (input, ctx) => ctx.call('{API}.echo', [input.text])"
DIAGRAM = process(
    "order",
    element("receiveTask", "wait", messageRef="a"),
    script("copy", "order"),
    path("start wait copy"),
)
PYTHON = """
from dataclasses import dataclass

@dataclass
class Note:
    text: str

@dataclass
class Unwanted:
    text: str

@app.activity(retries=0, rate=(1000, 3600), limit_key="text")
async def step(text: str) -> str:
    print(text)
    stele.emit(text)
    return text

@app.workflow(messages=[Note, Unwanted])
async def entity(text: str, runs: int, fails: bool = False) -> str:
    stele.set_state(text)
    stele.set_tags(own=text)
    stele.emit(await step(text))
    if runs > 1:
        stele.continue_as_new(text, runs - 1, fails)
    note = await stele.receive(Note)
    if fails:
        raise ValueError(note.text)
    return note.text

@app.workflow
async def parent(text: str) -> str:
    return await looping(text, 2)

@app.workflow
async def looping(text: str, runs: int) -> str:
    await step(text)
    if runs > 1:
        stele.continue_as_new(text, runs - 1)
    return text
"""


async def start_every_kind(engine):
    await engine.deploy(*JAVASCRIPT)
    await engine.deploy(files={"order.bpmn": DIAGRAM}, app="processes")
    relay = {"input": {}, "output": {}, "calls": [f"{API}.echo"]}
    await engine.deploy(files=realm(HANDLER, relay=relay), app="depot", approve=["all"])
    await serve(engine, PYTHON)


async def run_every_kind(engine, site, owner, text):
    """Each id starts with `owner`, but for a webhook's. Nobody reads the replies in `unread`."""

    async def add(id, **fields):
        fields = {"id": f"{owner}-{id}", "reply_to": "unread", **fields}
        await engine.redis.xadd(KEYS.invocations, fields)

    async def submit(id, function, params, **fields):
        tags = json.dumps({"customer": text})
        await add(id, function=function, params=json.dumps(params), tags=tags, **fields)

    answer = json.dumps({"ok": text})
    value = json.dumps({"text": text})
    for name in "echo", "fail", "flow", "doomed":
        await submit(name, f"{API}.{name}", [text])
    await add("flow", action="stub", join_set="ask", outcome=answer)
    await add("doomed", action="stub", join_set="never", outcome=answer, key=text)
    await add("doomed", action="stub", join_set="ask", outcome=answer)
    await submit("echo", f"{API}.echo", [f"another {text}"])  # a conflict, so a rejected entry
    for id in "debounced", "merged":
        await submit(id, f"{API}.echo", [text], debounce_key=text, debounce_ms="300")
    await submit("handler", "ns.relay", {"text": text})
    await submit("task", "topic:resize", {"text": text})
    await submit("process", "process:order", {"order": text})
    await submit("parent", "shop.parent", [text])
    for id, fails in ("entity", False), ("failed-entity", True):
        await submit(id, "shop.entity", [text, 3, fails])
        await add(id, action="send", name="Unwanted", value=value, key=text)
        await add(id, action="send", name="Note", value=value)

    [task] = await until(lambda: site.fetch("resize"))
    await site.report(task, "complete", variables={"text": text})
    await engine.reach(f"{owner}-process", state="waiting")
    await add("process", action="send", name="a", value=value)
    assert (await site.hook("/hook", "POST", data=text)).body == text

    ids = "echo fail flow doomed debounced handler task process parent entity failed-entity"
    for id in ids.split():
        outcome = await engine.outcome(f"{owner}-{id}")
        assert text in json.dumps(outcome), (id, outcome)
    await add("flow.o:1-inner_1", action="await")
    await add("entity", action="state")
    await add("entity", action="status")
    listing = {"action": "list", "tags": json.dumps({"customer": text}), "reply_to": "unread"}
    await engine.redis.xadd(KEYS.invocations, listing)

    async def is_dispatched():
        return not await engine.redis.xlen(KEYS.invocations)

    await until(is_dispatched)
    return [f"{owner}-{id}" for id in ids.split()]
