"""Entries of the invocations stream, sent to a real dispatcher."""

import json

from tests.support.apps import API, ASK, activity, workflow
from tests.support.engine import KEYS, until
from tests.test_fuzz.fuzzer import trying

ECHO = activity("echo", "(a) => a", "a: json; b: option<record { n: u8 }>")
WAIT = workflow(
    "wait-cancellable",
    """() => {
        const set = obelisk.createJoinSet({ name: "a" });
        set.submitDelay({ days: 1 });
        for (;;) { ext.askSubmit(set); try { set.joinNext(); } catch {} }
    }""",
)
CODES = "unknown_function", "unknown_execution", "invalid_params", "invalid_request", "conflict"
FIELDS = b"action", b"function", b"params", b"id", b"at", b"outcome", b"join_set", b"retention"


def samples(run):
    return [
        {"function": f"{API}.echo", "params": '[{"k": [1, "x"]}, {"n": 3}]'},
        {"function": ".../api.echo", "params": '{"a": 1.5}', "id": f"{run}-echo"},
        {"function": ".../api.echo", "params": "[1, null]", "at": "2020-01-31T09:00:00.5+01:00"},
        {"function": ".../api.echo", "params": "[1, null]", "at": "1600000000000"},
        {"action": "await", "id": f"{run}-echo"},
        {"action": "cancel", "id": f"Delay_{run}.n:a_1"},
        {"action": "cancel", "id": f"{run}.n:a_1"},
        {"action": "stub", "id": run, "join_set": "a", "outcome": '{"ok": [1]}'},
        {"action": "stub", "id": f"{run}.n:a_2", "outcome": '{"err": "no"}'},
    ]


def damaged(fuzz, sample):
    pairs = [(name.encode(), value.encode()) for name, value in sample.items()]
    name, value = pairs[at := fuzz.randrange(len(pairs))]
    match fuzz.randrange(10):
        case 0:
            del pairs[at]
        case 1:
            pairs.append((fuzz.choice(FIELDS), fuzz.raw(value)))
        case 2:
            pairs[at] = fuzz.raw(name), value
        case _:
            pairs[at] = name, (fuzz.json if name in (b"params", b"outcome") else fuzz.raw)(value)
    return [item for pair in pairs for item in pair]


async def test_every_entry_is_answered_once_and_never_as_an_internal_fault(fuzz, engine):
    await engine.start(ECHO, WAIT, ASK)
    for number in fuzz.rounds(8):
        await engine.submit("wait-cancellable", id=(run := f"run-{number}"))
        sent = {}
        for _ in range(100):
            fields = damaged(fuzz, fuzz.choice(samples(run)))
            id = await engine.redis.execute_command(
                "XADD", KEYS.invocations, "*", *fields, "reply_to", run
            )
            sent[id] = fields
        await until(lambda: is_dispatched(engine))
        await engine.cancel(run, force=True)
        await engine.skip_time()  # for those whose start is now far off

        while sent:
            with trying(sent):
                reply = await engine.reply(run)
            with trying(sent.pop(reply["invocation"])):
                if rejected := reply["outcome"].get("rejected"):
                    assert rejected["code"] in CODES, rejected
                else:
                    assert reply["outcome"].keys() & {"ok", "err"}
        assert await engine.redis.llen(KEYS.reply + run) == 0
    for _, result in await engine.redis.xrange(KEYS.results):
        assert json.loads(result["outcome"])


async def is_dispatched(engine):
    return await engine.redis.xlen(KEYS.invocations) == 0
