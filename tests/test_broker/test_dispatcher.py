"""A request for a missing execution waits for earlier entries. It must not hold up their rescue."""

import asyncio

import pytest

from broker import dispatcher
from journal.model.keys import GROUP
from journal.model.transitions import AwaitOutcome, Create
from tests.support.apps import ADD
from tests.support.engine import KEYS, until

FIELDS = {"stub": {"outcome": '{"ok": 1}'}, "cancel": {}}


async def add(engine, name, **fields):
    return await engine.redis.xadd(KEYS.invocations, {**fields, "reply_to": name})


async def strand(engine, name, **fields):
    """As if a dispatcher had read the entry and died. Call it before any real one runs."""
    await engine.redis.xgroup_create(KEYS.invocations, GROUP, "0", mkstream=True)
    id = await add(engine, name, **fields)
    await engine.redis.xreadgroup(GROUP, "dead", {KEYS.invocations: ">"})
    return id


async def age(engine, id):
    await engine.redis.xclaim(KEYS.invocations, GROUP, "dead", 0, [id], idle=60_000)


async def are_read(engine, count):
    return (await engine.redis.xpending(KEYS.invocations, GROUP))["pending"] == count


@pytest.mark.parametrize(("action", "count"), [("stub", 1), ("cancel", 4)])
async def test_a_stranded_action_is_handled_though_later_ones_wait_for_it(
    engine, monkeypatch, action, count
):
    monkeypatch.setattr(dispatcher, "MAX_CONCURRENT_ACTIONS", 4)
    monkeypatch.setattr("journal.redis.invocations.STRANDED_MS", 50_000)
    stranded = await strand(engine, "me", action=action, id="nobody", **FIELDS[action])
    await engine.start(ADD)
    for _ in range(count):
        await add(engine, "me", action=action, id="nobody", **FIELDS[action])
    await until(lambda: are_read(engine, 1 + count))

    await age(engine, stranded)
    for _ in range(1 + count):
        assert (await engine.reply("me"))["outcome"]["rejected"]["code"] == "unknown_execution"


async def test_an_action_that_is_recovered_before_its_submit_still_finds_it(engine, monkeypatch):
    monkeypatch.setattr("journal.redis.invocations.STRANDED_MS", 50_000)
    submit = await strand(engine, "first", function=".../api.add", params="[1, 2]", id="sum")
    watch = await add(engine, "second", action="await", id="sum")
    await engine.redis.xreadgroup(GROUP, "dead", {KEYS.invocations: ">"})
    await age(engine, watch)
    process = await engine.start(ADD)

    async def is_recovered():
        [entry] = await engine.redis.xpending_range(KEYS.invocations, GROUP, watch, watch, 1)
        return entry["consumer"] != "dead"

    await until(is_recovered)

    # Once the submit has been claimed, it is not written until the action has asked again.
    send, asked, held = process.journal.first.send, [], []

    def hold_the_submit(step, **options):
        if isinstance(step, Create) and not held:
            held.append(asyncio.ensure_future(send_when_asked(step)))
            return held[0]
        verdict = send(step, **options)
        if isinstance(step, AwaitOutcome) and held:
            asked.append(verdict)
        return verdict

    async def send_when_asked(step):
        await until(lambda: asked and asked[0].done())
        return await send(step)

    monkeypatch.setattr(process.journal.first, "send", hold_the_submit)
    await age(engine, submit)
    assert (await engine.reply("first"))["outcome"] == {"ok": 3}
    assert (await engine.reply("second"))["outcome"] == {"ok": 3}
