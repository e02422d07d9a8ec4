"""Seeded properties: every value and every duration means the same on every route."""

import asyncio
import json
import math
import random
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from broker.types.names import INTEGERS, Type
from stele.external import Worker
from tests.support.apps import API, activity, realm, stub, workflow
from tests.support.engine import KEYS, until
from tests.support.external import working
from tests.support.server import external, webhook
from tests.test_sandbox.component import shapes
from tests.test_sandbox.component.apps import FILES, FLOW, MAY_BUILD, STEPS, both

pytestmark = MAY_BUILD

EVERYTHING = Type("tuple", (*shapes.TYPES, Type("json")))
PARAMS, RETURNS = f"value: {EVERYTHING}", f"result<{EVERYTHING}, string>"
SCALARS = shapes.CHOSEN.index(f"tuple<{', '.join(shapes.SCALARS)}>")
JSON_EXTREMES = [
    *(sign * (2**53 + step) for sign in (1, -1) for step in (-1, 0, 1)),
    *(2**64, -(10**40), 2.0**53, 1e21, 1e-7, -0.0, 5e-324, 1.7976931348623157e308),
    *("", "\0\u2028\ufeff\ufffd😀", "\\ud83d", "12345678901234567890", ":"),
    {"__proto__": {"a": 1}, "toJSON": 1, "then": 1, "": None, "1": [], "a:b": {}},
]
OTHER_EXTREMES = {
    "bool": (False, True),
    "f32": (2.0**-149, 3.4028234663852886e38),
    "f64": (-0.0, 1.2193263111263526e17),
    "char": ("\0", "\U0010ffff"),
    "string": ("", '"\\\n😀'),
}
ANY_JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=6,
)

RECEIVERS = [f"{API}.{name}" for name in ("activity", "workflow", "external")] + ["ns.echo"]
COMPONENTS = [f"{each}.echo-n{n}" for each in (STEPS, FLOW) for n in range(len(shapes.TYPES))]
CALL = "(name, params) => obelisk.call(name, params)"
HANDLERS = """
    export const echo = ({ value }) => value;
    export const call = ({ name, params }, ctx) => ctx.call(name, params);"""
HOOK = """async (request) => {
    const { name, params } = await request.json();
    return Response.json({ ok: obelisk.call(name, params) }) }"""


def examples(count):
    """Values of the type `EVERYTHING`. The first two hold the least and greatest scalars."""
    found = []

    @settings(max_examples=count + 1)
    @given(st.tuples(*map(shapes.values, shapes.TYPES), ANY_JSON))
    def collect(example):
        found.append(list(example))

    collect()
    found = found[-count:]
    for side in 0, 1:
        found[side][SCALARS] = [(INTEGERS | OTHER_EXTREMES)[kind][side] for kind in shapes.SCALARS]
        found[side][-1] = [found[side][-1], JSON_EXTREMES]
    return found


def exactly(value):
    """As text, where true is not 1, -0.0 is not 0, and a float past 2^53 is no integer."""

    def read_float(text):
        number = float(text)
        is_small_integer = number.is_integer() and abs(number) < 2**53 and text != "-0.0"
        return int(number) if is_small_integer else number

    return json.dumps(json.loads(json.dumps(value), parse_float=read_float), sort_keys=True)


class Routes:
    """Each method calls a function, or answers a stub, by one route."""

    def __init__(self, engine, site, shell):
        self.engine, self.site, self.shell = engine, site, shell
        self.replies = 0

    async def redis(self, name, params):
        self.replies += 1
        reply = f"reply-{self.replies}"
        entry = {"function": name, "params": json.dumps(params), "reply_to": reply}
        await self.engine.redis.xadd(KEYS.invocations, entry)
        return (await self.engine.reply(reply))["outcome"]

    async def client(self, name, params):
        return {"ok": await (await self.engine.client.submit(name, params)).result(30)}

    async def http(self, name, params):
        body = {"ffqn": name, "params": params}
        return (await self.site.api("POST", "/v1/executions?follow=true", body)).body

    async def cli(self, name, params):
        command = "execution", "submit", "-f", name, json.dumps(params)
        return json.loads((await asyncio.to_thread(self.shell.stele, *command)).stdout)

    async def workflow(self, name, params):
        return await self.engine.call("call", name, params)

    async def handler(self, name, params):
        return await self.engine.handle("ns.call", {"name": name, "params": params})

    async def webhook(self, name, params):
        return (await self.site.hook("/call", "POST", {"name": name, "params": params})).body

    async def component(self, name, params):
        arguments = params if isinstance(params, list) else [params]
        outcome = await self.engine.call(f"{FLOW}.run", f"result = call({name!r}, *{arguments!r})")
        return {"ok": json.loads(outcome["ok"])} if "ok" in outcome else outcome

    def answers(self):
        engine, shell = self.engine, self.shell
        return {
            "redis": lambda id, it: engine.send(action="stub", id=id, outcome=json.dumps(it)),
            "client": engine.client.stub,
            "http": lambda id, it: self.site.api("PUT", f"/v1/executions/{id}/stub", it),
            "cli": lambda id, it: asyncio.to_thread(
                shell.stele, "execution", "stub", id, json.dumps(it)
            ),
            "workflow": lambda id, it: engine.call("answer", id, it),
        }


def calls_for(value, numbers):
    """For each receiver: its name, params that hold the value or a member, and what it returns."""
    for name in RECEIVERS:
        yield name, [value] if "/" in name else {"value": value}, value
    for number in numbers:
        for interface in STEPS, FLOW:
            yield f"{interface}.echo-n{number}", [value[number]], value[number]


async def test_every_value_crosses_every_pair_of_routes(engine, site, shell):
    handlers = {"echo": {"output": {}}, "call": {"output": {}, "calls": RECEIVERS + COMPONENTS}}
    await engine.start(
        *both(
            activity("activity", "(value) => value", PARAMS, RETURNS),
            workflow("workflow", "(value) => value", PARAMS, RETURNS),
            external("external", "value: json", RETURNS).replace('"json"', f'"{EVERYTHING}"'),
            stub("question", "", RETURNS),
            workflow("asks", "() => api.question()", "", RETURNS),
            workflow("answer", "(id, it) => obelisk.stub(id, it)", "id: string; it: json"),
            workflow("call", CALL, "name: string; params: json"),
            webhook("call", HOOK),
        ),
        files=FILES | realm(HANDLERS, **handlers),
    )
    outside = Worker(site.url)
    outside.activity(f"{API}.external")(lambda value: value)
    routes, draw, values = Routes(engine, site, shell), random.Random(13), examples(3)

    async def check(sender, name, params, expected):
        outcome = await getattr(routes, sender)(name, params)
        assert exactly(outcome) == exactly({"ok": expected}), f"{sender} to {name}"

    async with working(outside):
        for sender in "redis", "client", "http", "workflow", "handler", "webhook", "component":
            for value in values:
                numbers = SCALARS, draw.randrange(len(shapes.TYPES))
                await asyncio.gather(*(check(sender, *each) for each in calls_for(value, numbers)))
        for call in calls_for(values[1], [SCALARS]):  # a process for each, so one value
            await check("cli", *call)

    for sender, answer in routes.answers().items():
        for number, value in enumerate(values[1:2] if sender == "cli" else values):
            id = f"{sender}-{number}"
            await engine.submit("asks", id=id)
            await engine.reach(f"{id}.o:1-question_1", state="waiting")
            await answer(f"{id}.o:1-question_1", {"ok": value})
            assert exactly(await engine.outcome(id)) == exactly({"ok": value}), sender


async def test_json_that_would_lose_a_part_is_refused_at_every_door(engine, site):
    await engine.start(activity("keep", "(value) => value", "value: json"))
    for text, problem in {
        '{"a": 1, "a": 2}': "twice",
        '"\\ud83d"': "surrogate",
        "1e999": "out of range",
    }.items():
        reply = await engine.send(function=f"{API}.keep", params=f"[{text}]")
        assert problem in reply["outcome"]["rejected"]["message"]
        body = f'{{"ffqn": "{API}.keep", "params": [{text}]}}'
        headers = {"Content-Type": "application/json"}
        answer = await site.api("POST", "/v1/executions", data=body, headers=headers)
        assert 400 <= answer.status < 500, text


UNITS = {"milliseconds": 1, "seconds": 1000, "minutes": 60_000, "hours": 3_600_000}
UNITS["days"] = 24 * UNITS["hours"]


def durations():
    """As they are written, each with its length in milliseconds, rounded up."""
    draw = random.Random(13)
    for unit, size in UNITS.items():
        drawn = [Decimal(draw.randrange(1, 10**5)) / 10 ** draw.randint(1, 3) for _ in range(3)]
        longest = min(2**32 + 1, 10**14 // size)
        for amount in *map(Decimal, ("0", "0.5", "1.1", "0.007", longest)), *drawn:
            yield unit, float(amount), math.ceil(amount * size)


DELAYS = f"""(all) => {{
    const set = obelisk.createJoinSet();
    for (const when of all) {{
      set.submitDelay(when);
      obelisk.schedule(obelisk.executionIdGenerate(), "{API}.add", [1, 1], when);
    }} }}"""
PYTHON_DELAYS = """
with join_set() as timers:
    for units in {}:
        support.submit_delay(timers, when(timedelta(**units)))"""
SCHEDULE = f"""async (request) => {{
    const id = obelisk.executionIdGenerate();
    obelisk.schedule(id, "{API}.add", [1, 1], await request.json());
    return new Response(id) }}"""


async def test_every_duration_is_as_long_as_it_was_written(engine, site):
    await engine.start(
        *both(
            workflow("delays", DELAYS, "all: json"),
            workflow("sleeps", "(when) => obelisk.sleep(when)", "when: json"),
            activity("later", "(ms) => { throw new RetryAfter(ms) }", "ms: f64", max_retries=1),
            webhook("schedule", SCHEDULE),
        ),
        files=FILES,
    )
    cases = list(durations())
    written = [{unit: amount} for unit, amount, _ in cases]
    lengths = [ms for *_, ms in cases]

    async def recorded(id, kind):
        return [event["when"]["after"] for event in await engine.events(id, kind)]

    assert await engine.call("delays", written, id="js") == {"ok": None}
    assert await recorded("js", "delayed") == await recorded("js", "scheduled") == lengths
    assert "ok" in await engine.call(f"{FLOW}.run", PYTHON_DELAYS.format(written), id="python")
    assert await recorded("python", "delayed") == lengths

    async def check(number, when, ms):
        await engine.submit("sleeps", when, id=f"sleep-{number}")
        assert await until(lambda: recorded(f"sleep-{number}", "delayed")) == [ms]

        before = await engine.read.time()
        started = [(await site.hook("/schedule", "POST", when)).body]
        [(unit, amount)] = when.items()
        if amount.is_integer():  # Obelisk's form has no fractions
            params = [{"in": {unit: int(amount)}}, 1, 1]
            body = {"ffqn": "t:app-obelisk-schedule/api.add-schedule", "params": params}
            started.append((await site.api("POST", "/v1/executions", body)).body["ok"])
        for id in started:
            start_at = (await engine.read.history(id)).events[0].start_at
            # A server's idea of Redis's time may be a little out.
            assert before - 250 <= start_at - ms <= await engine.read.time() + 250, when

        if "milliseconds" in when:
            await engine.submit("later", when["milliseconds"], id=f"later-{number}")
            [event] = await until(lambda: engine.events(f"later-{number}", "attempt_failed"))
            assert event["wait_ms"] == ms

    await asyncio.gather(*map(check, range(len(cases)), written, lengths))


REFUSED_TIMES = {
    "{ seconds: -1 }": "is negative",
    "{ days: 3e6 }": "past the year 9999",
    "{ days: 2.92e6 }": "9999",
    "{ milliseconds: 1e300 }": "past the year 9999",
    "{ seconds: NaN }": "exactly one of",
    "{ seconds: Infinity }": "exactly one of",
    "{ seconds: '5' }": "exactly one of",
    "{ minutes: 1, seconds: 30 }": "exactly one of",
    "{ weeks: 1 }": "exactly one of",
    "5000": "exactly one of",
    "new Date(NaN)": "Invalid Date",
    "new Date(-1)": "before 1970",
    "new Date(1896080400)": "Did you mean 2030-01-31T09:00:00.000Z?",
    "{ at: { seconds: 1896080400000 } }": "Did you mean 2030-01-31T09:00:00.000Z?",
    "new Date(1)": "in the early 1970s",
    "new Date(30 * 60 * 1000)": "Give a duration with its unit",
    "{ at: { seconds: 3600 } }": "in the early 1970s",
    "{ at: { seconds: 20300131 } }": "in the early 1970s",
    "{ at: { seconds: 1896080400, millis: 5 } }": "exactly one of",
    "{ at: 1896080400 }": "exactly one of",
}


@pytest.mark.parametrize("use", ["sleep(%s)", f"schedule('later', '{API}.w', [''], %s)"])
async def test_a_time_that_cannot_be_honoured_is_refused(engine, use):
    await engine.start(workflow("w", "(code) => eval(code)", "code: string"))
    for when, problem in REFUSED_TIMES.items():
        assert problem in json.dumps(await engine.call("w", f"obelisk.{use % when}")), when


async def test_an_instant_keeps_its_fraction(engine):
    code = "(at) => +obelisk.sleep({ at })"
    await engine.start(workflow("w", code, "at: json"))
    assert await engine.call("w", {"seconds": 1700000000.25}) == {"ok": 1700000000250}
    assert await engine.call("w", {"seconds": 1700000000, "nanoseconds": 1}) == {
        "ok": 1700000000001
    }
