"""A value leaves a Python guest as it was given, or raises an error that names its path."""

import pytest

from tests.test_sandbox.component.apps import (
    FILES,
    FLOW,
    MAY_BUILD,
    STEPS,
    both,
    raised_by,
    result_of,
    steps,
)
from tests.test_sandbox.component.shapes import SCALARS

pytestmark = MAY_BUILD

SETUP = f"""
    from dataclasses import replace
    line = steps.Line("A", 1, None)
    order = steps.Order([line], True, steps.Speed.SLOW, steps.Extras.GIFT, None)

    def send(**fields):
        return steps.echo_order(replace(order, **fields))

    def scalar(kind, value):
        plain = {{"bool": True, "char": "a", "string": ""}}
        values = [value if it == kind else plain.get(it, 0) for it in {SCALARS}]
        return steps.echo_n6(values)[{SCALARS}.index(kind)]
"""
REFUSED = {
    "send(paid='false')": "steps.echo_order(): order.paid must be a bool, not str.",
    "send(paid=1)": "order.paid must be a bool, not int.",
    "send(lines=[line, replace(line, count='3')])": "order.lines[1].count must be an int (u32), not str.",
    "send(lines=[replace(line, from_='ab')])": "order.lines[0].from_ must be one character",
    "send(lines=[{'sku': 'A'}])": "order.lines[0] must be an instance of Line, with the attributes sku, count, from_",
    "send(lines='A')": "order.lines must be a list, not str.",
    "send(speed='slow')": "order.speed must be a member of Speed, not str.",
    "send(speed=steps.Extras.GIFT)": "order.speed must be a member of Speed, not Extras.",
    "send(extras=1)": "order.extras must be a member of Extras, not int.",
    "send(last=steps.Oops_Busy)": "order.last must be an instance of Oops_ExecutionFailed or",
    "send(last=steps.Oops_PermanentNo(5))": "order.last.value must be a str, not int.",
    "scalar('u32', True)": "must be an int (u32), not bool.",
    "scalar('u32', 3.0)": "must be an int (u32), not float.",
    "scalar('u8', 256)": "is 256, and the type u8 holds 0 to 255.",
    "scalar('u64', -1)": "is -1, and the type u64",
    "scalar('s64', 2**63)": "is 9223372036854775808, and the type s64",
    "scalar('s8', -10**5000)": "is out of range, and the type s8 holds -128 to 127.",
    "scalar('f64', '1.5')": "must be a float, not str.",
    "scalar('f64', float('nan'))": "is nan, and JSON cannot hold",
    "scalar('f64', 10**400)": "is too large for a float.",
    "scalar('f32', 1e39)": "is 1e+39, which is too large for an f32.",
    "scalar('string', None)": "must be a str, not None.",
    "scalar('string', 'a\\ud800')": "has a lone surrogate at index 1",
    "steps.echo_n6((1, 2))": f"value must have {len(SCALARS)} items, and has 2.",
    "steps.echo_n0(7)": "value must be Ok(value) or Err(error), not int.",
    "steps.echo_n0(Err('false'))": "value.value must be a bool, not str.",
    "steps.echo_n3(5)": "value must be None or Some(value), not int.",
    "steps.echo_n3(Some(None))": "value is Some(None), which JSON cannot tell from None.",
    "steps.echo_n5([b'', [1, 300]])": "value[1][1] is 300",
    "steps.echo_n5(['text'])": "value[0] must be bytes or a list of ints, not str.",
    "api.add(1, b='2')": "api.add(): b must be an int (s32), not str.",
    "api.add(1)": "missing a required argument: 'b'",
    "api_ext.add_submit('set', 1, 2)": "join_set must be an instance of JoinSet, not str.",
    "[support.join_set_close(s := join_set()), api_ext.add_submit(s, 1, 2)]": "join_set is closed.",
    "api_schedule.add_schedule(timedelta(days=1), 1, 2)": "schedule_at must be an instance of ScheduleAt_Now",
    "log.info(5)": "log.info(): message must be a str, not int.",
    "call('t:app/api.wrap', {'a': [{1: 2}]})": "params[0]['a'][0] has a key of type int",
    "call('t:app/api.wrap', [float('inf')])": "params[0][0] is inf",
    "call('t:app/api.wrap', {1, 2})": "params[0] must be a value that JSON can hold, not set.",
}


async def test_an_ill_typed_argument_is_a_type_error_and_starts_nothing(engine):
    await engine.start(*both(), files=FILES)
    cases = REFUSED | {"call('t:app/api.add', '1', 2)": "a must be"}
    errors = await raised_by(engine, FLOW, cases, SETUP)
    for (expression, words), error in zip(cases.items(), errors, strict=True):
        assert error and error.startswith("TypeError: ") and words in error, expression
    assert not await engine.redis.keys("*:x:*.*")


async def test_values_that_fit_cross_unchanged(engine):
    await engine.start(*both(), files=FILES)
    code = f"""{SETUP}
    assert send(last=steps.Oops_PermanentNo("x"), lines=(line,)) == replace(order, last=steps.Oops_PermanentNo("x"))
    assert steps.echo_n5([bytearray(b"a"), [98]]) == [b"a", b"b"]
    lists = [[-128, -1] if kind == "s8" else [] for kind in {SCALARS}]
    result = [
        scalar("u64", 2**64 - 1), scalar("s64", -2**63), scalar("char", "\\U0010ffff"),
        scalar("f32", 0.1), scalar("f64", 5e-324), scalar("f64", 3), str(scalar("f64", -0.0)),
        steps.echo_n7(lists)[{SCALARS}.index("s8")], call("t:app/api.wrap", b"\\x01"),
    ]
    """
    assert await result_of(engine, FLOW, code) == [
        *(2**64 - 1, -(2**63), "\U0010ffff", 0.10000000149011612, 5e-324, 3, "-0.0"),
        *([-128, -1], {"value": [1]}),
    ]


@pytest.mark.parametrize(
    ("function", "code", "words"),
    [
        ("run-order", "types.Order([], 'no', None, None, None)", "returned.paid must be a bool"),
        (
            "run-order",
            "{'lines': []}",
            "returned must be an instance of Order, with the attributes lines,",
        ),
        ("run-floats", "None, [1.0, '2']", "returned[1][1] must be a float, not str"),
        ("run-variant", "raise Err('busy')", "its Err must be an instance of Oops_ExecutionFailed"),
    ],
)
async def test_an_ill_typed_result_fails_for_good_and_names_its_path(engine, function, code, words):
    await engine.start(steps(max_retries=3), files=FILES)
    outcome = await engine.call(f"{STEPS}.{function}", code, id="run")
    assert words in outcome["execution_failed"]["reason"]
    assert (await engine.status())["attempts"] == 1


async def test_modules_codecs_and_time_zones_load_on_first_use(engine):
    await engine.start(steps(), files=FILES)
    code = """
        import email, email.policy, zoneinfo
        mail = b"Subject: =?windows-1251?B?0fe48g==?=\\r\\n\\r\\n"
        paris = zoneinfo.ZoneInfo("Europe/Paris")
        result = [
            email.message_from_bytes(mail, policy=email.policy.default)["subject"],
            [datetime(2027, month, 1, tzinfo=paris).isoformat()[-6:] for month in (1, 7)],
            "Asia/Tokyo" in zoneinfo.available_timezones(),
            "日本".encode("shift_jis").hex(), "é".encode("cp437").hex(), "bücher".encode("idna").decode(),
            datetime.strptime("3 May 2020", "%d %b %Y").month, late_rate(),
        ]
    """
    expected = ["Счёт", ["+01:00", "+02:00"], True, "93fa967b", "82", "xn--bcher-kva", 5, 7]
    assert await result_of(engine, STEPS, code) == expected
    missing = "zoneinfo.ZoneInfo('Europe/Atlantis')", "__import__('requests')"
    errors = await raised_by(engine, STEPS, missing, "import zoneinfo")
    assert [error.partition(":")[0] for error in errors] == [
        "ZoneInfoNotFoundError",
        "ModuleNotFoundError",
    ]
