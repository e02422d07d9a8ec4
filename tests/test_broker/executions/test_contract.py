"""The public Redis contract, as any client sees it."""

import asyncio
import json
import re
import time
from datetime import UTC, datetime, timedelta

import pytest

from journal.model.keys import GROUP
from journal.redis.server import BLOCK_MS
from stele.client.channel import BLOCK_SECONDS
from tests.support.apps import ADD, API, ASK, activity, workflow
from tests.support.engine import KEYS, until

F = f"{API}.add"


async def results(engine):
    return [fields for _, fields in await engine.redis.xrange(KEYS.results)]


async def test_an_invocation_is_answered_on_its_reply_list_and_on_the_results_stream(engine):
    await engine.start(ADD)
    fields = {"function": F, "params": "[1, 2]", "id": "order-17", "reply_to": "me"}
    invocation = await engine.redis.xadd("{stele}:invocations", fields)

    await until(lambda: engine.redis.exists("{stele}:reply:me"))
    assert 3500 < await engine.redis.ttl("{stele}:reply:me") <= 3600
    reply = {"id": "order-17", "function": F, "invocation": invocation}
    assert await engine.reply("me") == reply | {"outcome": {"ok": 3}}
    assert await results(engine) == [reply | {"outcome": '{"ok":3}'}]
    assert await engine.redis.xlen("{stele}:invocations") == 0
    assert (await engine.redis.xpending(KEYS.invocations, GROUP))["pending"] == 0


async def test_params_go_by_position_or_by_name_and_may_be_left_out(engine):
    greet = activity("greet", "(...all) => all", "first_name: string; title: option<string>")
    await engine.start(greet, activity("nothing", "() => 0"))
    for params in '["Ada", null]', '{"first_name": "Ada"}', '{"title": null, "first-name": "Ada"}':
        reply = await engine.send(function=".../api.greet", params=params)
        assert (reply["function"], reply["outcome"]) == (f"{API}.greet", {"ok": ["Ada", None]})
    reply = await engine.send(function=".../api.nothing")
    assert reply["outcome"] == {"ok": 0}
    assert re.fullmatch("E_[0-9A-HJKMNP-TV-Z]{26}", reply["id"])


async def test_a_shorthand_must_match_exactly_one_function(engine):
    await engine.start(ADD, activity("other:app/api@1.0.0.add", "() => 0"))
    rejected = (await engine.send(function=".../api.add"))["outcome"]["rejected"]
    assert rejected["code"] == "unknown_function"
    assert "other:app/api@1.0.0.add, t:app/api.add" in rejected["message"]


async def test_sending_an_id_again_starts_nothing_and_gets_the_same_outcome(engine):
    await engine.start(ASK, workflow("flow", "(o) => [api.ask(), Math.random()]", "o: json"))
    entry = {"function": f"{API}.flow", "params": '[{"a":1,"b":2}]', "id": "run"}
    await engine.redis.xadd(KEYS.invocations, entry | {"reply_to": "first"})
    respelt = {"function": ".../api.flow", "params": '{"o": {"b":2,"a":1}}', "reply_to": "second"}
    await engine.redis.xadd(KEYS.invocations, entry | respelt)
    await engine.redis.xadd(KEYS.invocations, {"action": "await", "id": "run", "reply_to": "third"})
    await until(lambda: engine.redis.lindex(KEYS.waiters + "run", 1))
    await engine.answer("run", {"ok": 1}, "ask")

    replies = [await engine.reply(name) for name in ("first", "second", "third")]
    replies += [await engine.send(**entry), await engine.send(action="await", id="run")]
    assert len({json.dumps(reply["outcome"]) for reply in replies}) == 1
    assert len({reply["invocation"] for reply in replies}) == 5
    assert len(await results(engine)) == 1

    different = await engine.send(**entry | {"params": "[0]"})
    assert different["outcome"]["rejected"]["code"] == "conflict"


async def test_a_repeat_is_answered_after_its_function_is_gone(engine):
    await engine.start(ADD)
    await engine.send(function=F, params="[1,2]", id="x")
    await engine.deploy(activity("other", "() => 0"))
    assert (await engine.send(function=F, params="[1,2]", id="x"))["outcome"] == {"ok": 3}


@pytest.mark.parametrize(
    "at", ["2999-01-01T01:00:00+01:00", "2999-01-01t00:00:00z", "32472144000000"]
)
async def test_at_holds_an_execution_in_a_timer_and_not_in_a_queue(engine, at):
    await engine.start(ADD)
    await engine.redis.xadd(
        KEYS.invocations, {"function": F, "params": "[1,2]", "id": "run", "at": at}
    )
    await engine.reach(state="scheduled", due="2999-01-01T00:00:00.000Z")
    assert await engine.read.backlogs() == []
    await engine.skip_time()
    assert await engine.outcome() == {"ok": 3}


async def test_a_near_time_is_kept_to_and_a_past_one_starts_at_once(engine):
    await engine.start(activity("now", "() => Date.now()"))
    at = int(time.time() * 1000) + 150
    assert (await engine.send(function=".../api.now", at=at))["outcome"]["ok"] >= at
    assert "ok" in (await engine.send(function=".../api.now", at="0"))["outcome"]


GOOD = "function", F, "params", "[1,2]"
MALFORMED = [
    (("function", "t:app/api.ad"), "unknown_function", "Did you mean t:app/api.add?"),
    (("function", ""), "unknown_function", "No function"),
    (("function", b"\xff\xfe"), "invalid_request", "not UTF-8"),
    (("function", "x" * 100_000), "invalid_request", "too long"),
    (("function", f"{API}.ask"), "invalid_request", "is a stub"),
    (("params", "[]"), "invalid_request", "needs the field function"),
    ((*GOOD, "parms", "[]"), "invalid_request", "Did you mean params?"),
    ((*GOOD, b"\x00\xff", "x"), "invalid_request", "There is no field"),
    ((*GOOD, "params", "[3,4]"), "invalid_request", "given twice"),
    ((*GOOD, "outcome", "{}"), "invalid_request", "does not take the field outcome"),
    ((*GOOD, "action", "sumbit"), "invalid_request", "Did you mean submit?"),
    ((*GOOD, "at", "2030-01-01T00:00:00"), "invalid_request", "with an offset"),
    ((*GOOD, "at", "2030-13-01T00:00:00Z"), "invalid_request", "RFC 3339"),
    ((*GOOD, "at", "9" * 15), "invalid_request", "epoch milliseconds"),
    *(((*GOOD, "id", id), "invalid_request", "printable") for id in ("", "a b", "a\n", "x" * 201)),
    *(((*GOOD, "id", id), "invalid_request", "shaped like") for id in ("a.g:1_1", "Delay_a")),
    (("function", F, "params", "[1,"), "invalid_params", "not valid JSON"),
    (("function", F, "params", ""), "invalid_params", "not valid JSON"),
    (("function", F, "params", b'["\xff",1]'), "invalid_params", "not valid JSON"),
    (("function", F, "params", '["\\ud800",1]'), "invalid_params", "not valid JSON"),
    (("function", F, "params", f"[{'9' * 5000},1]"), "invalid_params", "not valid JSON"),
    (("function", F, "params", "[" * 100_000), "invalid_params", "nested too deeply"),
    (("function", F, "params", "null"), "invalid_params", "an array or an object"),
    (("function", F, "params", "[1]"), "invalid_params", "Expected 2 params, and got 1"),
    (("function", F, "params", '[1,"2"]'), "invalid_params", "b must be a whole number"),
    (("function", F, "params", '{"a":1}'), "invalid_params", "b is missing"),
    (("function", F, "params", '{"a":1,"b":2,"c":3}'), "invalid_params", 'no param "c"'),
    (("function", F, "params", " " * (4 * 2**20 + 1)), "too_large", "limit is 4 MiB"),
    (("action", "await"), "invalid_request", "needs the field id"),
    (("action", "await", "id", "nobody"), "unknown_execution", "nobody"),
    (("action", "cancel", "id", "nobody"), "unknown_execution", "nobody"),
    (("action", "stub", "id", "nobody", "outcome", '{"ok":1}'), "unknown_execution", "nobody"),
    (("action", "stub", "id", "nobody", "outcome", "1"), "invalid_params", '{"ok": value}'),
]


async def test_each_malformed_entry_is_rejected_with_a_reason_and_kept_whole(engine):
    await engine.start(ADD, ASK)
    raw = engine.journal.first.server.connection()
    for number, (fields, code, cause) in enumerate(MALFORMED, 1):
        reply = await engine.send(*fields)
        rejected = reply["outcome"]["rejected"]
        assert (rejected["code"], cause in rejected["message"]) == (code, True), rejected
        assert len(rejected["message"]) < 600

        [(_, kept)] = await raw.call("XREVRANGE", KEYS.rejected, "+", "-", "COUNT", 1)
        sent = [item if isinstance(item, bytes) else item.encode() for item in fields]
        assert kept[:-4] == [*sent, b"reply_to", b"me"]
        assert (kept[-3].decode(), json.loads(kept[-1])) == (reply["invocation"], reply["outcome"])
        assert await engine.redis.xlen(KEYS.results) == number
    assert await engine.call("add", 1, 2) == {"ok": 3}
    assert (await engine.read.counts())["started"] == 1


async def test_entries_with_a_bad_reply_list_or_thousands_of_fields_do_not_stop_the_stream(engine):
    await engine.start(ADD)
    await engine.redis.set(KEYS.reply + "taken", "not a list")
    good = {"function": F, "params": "[1,2]"}
    await engine.redis.xadd(KEYS.invocations, good | {"reply_to": "two words"})
    await engine.redis.xadd(KEYS.invocations, good | {"reply_to": "taken"})
    await engine.redis.xadd(KEYS.invocations, {f"field{n}": n for n in range(10_000)})
    await until(lambda: engine.redis.xrange(KEYS.rejected, count=2))
    assert await engine.call("add", 1, 2) == {"ok": 3}

    async def all_four():
        return len(await results(engine)) == 4

    await until(all_four)
    assert "field9999" in str(await engine.redis.xrange(KEYS.rejected))


async def test_payloads_pass_through_redis_untouched(engine):
    """Lua's cjson would turn [] into {} and round integers of more than 14 digits."""
    await engine.deploy(activity("take", "() => [[], {}]", "n: u64; text: string"))
    await engine.worker()
    text = 'a "quote", a \\, a / and \x00 \U0001f600'
    assert await engine.call("take", 15947634569000323, text, id="run") == {"ok": [[], {}]}
    assert (await engine.events())[0]["params"] == [15947634569000323, text]


async def test_entries_added_before_any_dispatcher_are_not_lost(engine):
    await engine.deploy(ADD)
    early = await engine.client.submit_many(F, [(n, n) for n in range(700)])
    await engine.worker()
    assert [await execution.result() for execution in early] == list(range(0, 1400, 2))


async def test_a_deleted_stream_is_read_again(engine):
    """Reads answer NOGROUP until the dispatcher creates the consumer group again."""
    await engine.start(ADD)
    assert await engine.call("add", 1, 1) == {"ok": 2}
    await engine.redis.delete(KEYS.invocations)
    assert await engine.call("add", 1, 2) == {"ok": 3}


async def strand(engine, *entries):
    """Have a dispatcher read some entries and then do nothing."""
    await engine.redis.xgroup_create(KEYS.invocations, GROUP, "0", mkstream=True)
    ids = [await engine.redis.xadd(KEYS.invocations, entry) for entry in entries]
    await engine.redis.xreadgroup(GROUP, "stalled", {KEYS.invocations: ">"})
    return ids


async def age(engine, ids):
    await engine.redis.xclaim(KEYS.invocations, GROUP, "stalled", 0, ids, idle=60_000, justid=True)


async def test_a_dead_dispatchers_entries_are_found_behind_many_healthy_ones(engine):
    """One XAUTOCLAIM inspects only a page, and a pending entry may have lost its body."""
    await engine.deploy(ADD)
    entry = {"function": F, "params": "[1,2]"}
    *_, trimmed, last = await strand(engine, *[entry] * 2000, entry | {"id": "run"})
    await age(engine, [trimmed, last])
    await engine.redis.xdel(KEYS.invocations, trimmed)
    await engine.worker()
    assert await engine.outcome() == {"ok": 3}
    assert await engine.redis.xpending_range(KEYS.invocations, GROUP, trimmed, "+", 9) == []


async def test_an_await_does_not_overtake_a_submit_that_another_dispatcher_holds(engine):
    await engine.deploy(ADD)
    ids = await strand(engine, {"function": F, "params": "[1,2]", "id": "run"})
    await engine.worker()
    waiting = asyncio.create_task(engine.send(action="await", id="run"))
    await until(lambda: engine.redis.xpending_range(KEYS.invocations, GROUP, f"({ids[0]}", "+", 1))
    assert await engine.call("add", 2, 2) == {"ok": 4}
    await age(engine, ids)
    assert (await waiting)["outcome"] == {"ok": 3}


async def test_a_dispatcher_that_missed_a_deploy_still_uses_the_new_catalog(engine):
    await engine.deploy(ADD)
    deaf = await engine.worker()
    deaf.journal.first.notifications.listeners.clear()
    await engine.deploy(ADD, activity("new", "() => 1"))
    assert await engine.call("new") == {"ok": 1}
    await engine.deploy(activity("new", "() => 1"))
    assert (await engine.call("add", 1, 2))["rejected"]["code"] == "unknown_function"


async def test_several_dispatchers_give_each_entry_one_result(engine):
    await engine.deploy(ADD)
    for concurrency in 0, 0, 4, 4:
        await engine.worker(concurrency, dispatcher=not concurrency)
    executions = await engine.client.submit_many(F, [(n, 1) for n in range(600)])
    assert [await execution.result() for execution in executions] == list(range(1, 601))
    assert sorted(r["id"] for r in await results(engine)) == sorted(e.id for e in executions)


async def test_work_for_later_waits_as_a_timer_and_not_as_a_delivered_entry(engine):
    """An entry left unacknowledged would be redelivered until its time came."""
    await engine.start(ADD)
    await engine.submit("add", 1, 2, at=datetime.now(UTC) + timedelta(hours=6))
    assert await engine.redis.xlen(KEYS.invocations) == 0
    assert await engine.redis.zrange(KEYS.timers, 0, -1) == ["run"]
    await engine.skip_time()
    assert (await engine.outcome(), (await engine.status())["attempts"]) == ({"ok": 3}, 1)


async def test_no_connection_goes_by_the_defaults_of_redis_py(engine):
    """Its default protocol and timeouts differ by version, and can cut a blocking read short."""
    await engine.start(ADD)
    await engine.call("add", 1, 2)
    assert {client["resp"] for client in await engine.redis.client_list()} == {"2"}
    timeout = engine.journal.first.server.address.pool(1).make_connection().socket_timeout
    assert timeout >= 2 * max(BLOCK_MS / 1000, BLOCK_SECONDS)
