"""What JavaScript sends arrives exactly, or is refused with its path."""

import json

from broker.deploy.javascript import typings
from tests.support.apps import API, ASK, activity, realm, workflow, write_app

BIG = 1234567890123456789
RUN = "(code) => eval(code)"  # one function serves every case
KEEP = activity("keep", "(value) => value", "value: json")

# An expression, and the JSON that it is sent as.
SENT = [
    (f"{BIG}n", BIG),
    ("[-(2n ** 63n), 10n ** 30n, 7n]", [-(2**63), 10**30, 7]),
    ("[2 ** 53 - 1, 2 ** 53, 1e21, -0, 5e-324]", [2**53 - 1, 2.0**53, 1e21, -0.0, 5e-324]),
    ("-0", -0.0),
    ("({ a: undefined, b: [undefined] })", {"b": [None]}),
    ("[new Date(0), { toJSON: () => 1n }]", ["1970-01-01T00:00:00.000Z", 1]),
    ("Uint8Array.of(0, 255)", [0, 255]),
    ("new (class Line { sku = 'a'; total() {} })()", {"sku": "a"}),
    ("[Object.create(null), Object(1), 'ab'.match(/b/), '😀']", [{}, 1, ["b"], "😀"]),
    ("""JSON.parse('{"__proto__": {"a": 1}}')""", {"__proto__": {"a": 1}}),
    (f"""JSON.parse('{{"id": {BIG}, "n": 0.1234567890123456}}')""", {"id": BIG, "n": 0.1234567890123456}),
    (f"""JSON.parse('[{BIG}]', (_, it) => Array.isArray(it) ? it : typeof it)""", ["bigint"]),
    (f"JSON.stringify({{ id: {BIG}n }})", f'{{"id":{BIG}}}'),
    ("JSON.stringify([1n], (_, it) => typeof it === 'bigint' ? `${it}` : it)", '["1"]'),
    ("JSON.stringify([1n], (_, it) => it)", "[1]"),
]  # fmt: skip

# An expression, and how its refusal goes on after the path to it.
REFUSED = [
    ("new Map([[1, 2]])", " is a Map"),
    ("[1, { 'a b': new Set() }]", '[1]["a b"] is a Set'),
    ("({ total: 0 / 0 })", ".total is NaN"),
    ("-1 / 0", " is -Infinity"),
    ("({ pay() {} })", ".pay is a function"),
    ("[Symbol()]", "[0] is a symbol"),
    ("({ [Symbol('id')]: 1 })", " has the key Symbol(id)"),
    ("new Float64Array(1)", " is a Float64Array"),
    ("new ArrayBuffer(1)", " is an ArrayBuffer"),
    ("[Promise.resolve(1)]", "[0] is a Promise"),
    ("({ error: new RangeError('no') })", ".error is an Error"),
    ("/a/", " is a RegExp"),
    ("[1].values()", " is an Array Iterator"),
    ("[new Date(NaN)]", "[0] is an invalid Date"),
    ("[Object(NaN)]", "[0] is NaN"),
    ("[1, , 3]", "[1] is a hole"),
    ("Object.assign([1], { total: 1 })", " is an array with the property total"),
    ("{ const a = { b: [] }; a.b.push(a); a }", ".b[0] refers back"),
    ("new (class Money { #cents = 1 })()", " is an instance of Money with no public fields"),
    ("new (class Cart { n = 1; get sum() { return 1 } })()", " is an instance of Cart, whose"),
    ("({ text: '😀'[0] })", ".text has half of a surrogate pair"),
    ("({ ['😀'[0]]: 1 })", '["\\ud83d"] has half of a surrogate pair'),
]


async def test_a_result_is_exact_or_fails_with_its_path(engine):
    await engine.start(
        activity("a", RUN, "code: string"),
        workflow("w", RUN, "code: string"),
        files=realm("export const h = ({ code }) => eval(code)", h={"output": {}}),
    )

    async def outcomes(code):
        handled = await engine.handle("ns.h", {"code": code})
        return [await engine.call("a", code), await engine.call("w", code), handled]

    for code, expected in SENT:
        for outcome in await outcomes(code):
            assert json.dumps(outcome) == json.dumps({"ok": expected}), code
    for code, problem in REFUSED:
        for outcome in await outcomes(code):
            assert f"result{problem}" in outcome["execution_failed"]["reason"], code


async def test_every_other_way_out_refuses_it_too(engine):
    ways = {
        "api.keep(v)": "arguments[0]",
        "ext.keepInvoke('label', v)": "arguments[0]",
        "ext.keepSubmit(obelisk.createJoinSet(), v)": "arguments[0]",
        f"obelisk.call('{API}.keep', [v])": "arguments[0]",
        f"obelisk.schedule('later', '{API}.keep', [v])": "arguments[0]",
        "obelisk.stub('any', { ok: v })": "outcome.ok",
        "throw { bad: v }": "error.bad",
    }
    code = "export const h = (_, ctx) => ctx.gateway.ns.h({ v: new Map() })"
    await engine.start(KEEP, ASK, workflow("w", RUN, "code: string"), files=realm(code, h={}))
    for number, (way, path) in enumerate(ways.items()):
        outcome = await engine.call("w", f"const v = new Map(); {way}", id=f"w{number}")
        assert f"{path} is a Map" in json.dumps(outcome), way
        assert await engine.events(f"w{number}", "submitted") == []
    assert "params.v is a Map" in (await engine.handle("ns.h"))["err"]


async def test_only_an_integer_past_2_to_the_53_is_a_bigint(engine):
    types = "(...all) => all.flat().map((it) => typeof it)"
    await engine.start(activity("types", types, "a: u64; b: s64; c: f64; d: json"))
    others = [2**53 - 1, -(2**53), 1e20, str(BIG), 0.1234567890123456]
    assert await engine.call("types", 5, -BIG, BIG, others) == {
        "ok": ["number", "bigint", "number", "number", "bigint", "number", "string", "number"]
    }


async def test_a_big_integer_is_found_wherever_it_lies_in_the_text(engine):
    code = """() => Array.from({ length: 40 }, (_, n) =>
        JSON.parse(`${" ".repeat(n)}9007199254740993`) === 9007199254740993n)"""
    await engine.start(activity("a", code))
    assert await engine.call("a") == {"ok": [True] * 40}


async def test_a_rounded_number_is_a_float_and_never_an_exact_integer(engine):
    product = "() => 123456789 * 987654321"
    await engine.start(
        activity("whole", product, "", "result<u64, string>"),
        activity("float", product, "", "result<f64, string>"),
        files=realm(f"export const h = {product}", h={"output": {"type": "integer"}}),
    )
    assert "use a BigInt" in (await engine.call("whole"))["execution_failed"]["reason"]
    assert await engine.call("float") == {"ok": float(123456789 * 987654321)}
    assert "keyword type" in (await engine.handle("ns.h"))["execution_failed"]["reason"]


async def test_a_random_integer_keeps_all_of_its_digits(engine):
    await engine.start(workflow("w", RUN, "code: string"))
    assert await engine.call("w", f"obelisk.randomU64({BIG}n, {BIG + 1}n)") == {"ok": BIG}
    assert await engine.call("w", "obelisk.randomU64Inclusive(2 ** 63, 2 ** 63)") == {"ok": 2**63}
    assert "must be whole numbers" in (await engine.call("w", "obelisk.randomU64(0, 2.5)"))["err"]


async def test_no_generator_repeats_between_runs_even_if_it_draws_while_loading(engine):
    def drawing(draws, export="export default"):
        return f"const draw = () => [{draws}]; {export} () => ({{ drawn: [...early, ...draw()] }});"

    live = "Math.random(), crypto.randomUUID()"
    recorded = "Math.random(), obelisk.randomU64(0, 2 ** 64), obelisk.randomString(20, 21)"
    early, late = "const early = draw();", "const early = [];"
    handlers = drawing("Math.random()", "export const h =") + early
    await engine.start(
        activity("a", drawing(live) + early),
        activity("b", drawing(live) + late),
        workflow("c", drawing(recorded) + early),
        workflow("d", drawing(recorded) + late),
        files=realm(
            handlers.replace(early, "let early = []; try { early = draw() } catch {}"), h={}
        ),
    )
    outcomes = [await engine.call(name) for name in "abcd" * 3]
    outcomes += [await engine.handle("ns.h") for _ in range(3)]
    drawn = [value for outcome in outcomes for value in outcome["ok"]["drawn"]]
    assert len(set(drawn)) == len(drawn) == 51


def test_the_generated_types_allow_for_big_integers_and_bytes(tmp_path):
    write_app(tmp_path, activity("a", "() => 1", "id: u64; data: list<u8>", "result<s64, string>"))
    typings.write(tmp_path)
    declared = (tmp_path / typings.FILE).read_text()
    assert "params: [id: number | bigint, data: Array<number>];" in declared
    assert "args: [id: number | bigint, data: Array<number> | Uint8Array];" in declared
    assert "ok: number | bigint;" in declared
