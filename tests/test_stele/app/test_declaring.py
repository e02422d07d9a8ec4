"""`stele.App`, its decorators and its description."""

from __future__ import annotations

import dataclasses
import functools
import subprocess
import sys
from collections.abc import Iterable
from datetime import timedelta
from decimal import Decimal
from typing import TYPE_CHECKING

import jsonschema
import msgspec
import pydantic
import pytest

import stele
from stele import DeclarationError, ValueMismatch
from stele.app.describe import describe
from stele_core.apps.description import AppDescription, FunctionOptions, RateLimit

if TYPE_CHECKING:
    from fractions import Fraction

early_app = stele.App("early")


@early_app.workflow
async def walk(node: Node, other: Node | None = None) -> list[Node]:
    return [node, *await walk(node.child)]


class Node(pydantic.BaseModel):
    child: Node | None = None
    leaf: Leaf | None = None


@dataclasses.dataclass
class Leaf:
    data: bytes


@pytest.fixture
def app():
    return stele.App("shop")


def charge(customer: int, amount: Decimal = Decimal(5), *, note=None) -> str:
    """Takes the money."""
    return f"{customer} {amount}"


def test_the_description_has_what_a_worker_needs(app):
    app.activity(
        retries=0,
        backoff=timedelta(hours=2),
        timeout=1.5,
        concurrency=2,
        rate=(10, 60),
        limit_key="customer",
        retention=timedelta(days=1),
    )(charge)

    @app.workflow(name="nightly-report", cron="0 3 * * *", timezone="Europe/Paris")
    async def report(): ...

    description = msgspec.json.decode(msgspec.json.encode(describe(app)), type=AppDescription)
    activity, workflow = description.functions
    assert (activity.name, activity.kind, activity.is_async) == ("shop.charge", "activity", False)
    assert (activity.doc, activity.module) == ("Takes the money.", __name__)
    assert activity.options == FunctionOptions(
        retries=0,
        backoff_ms=7_200_000,
        max_backoff_ms=7_200_000,
        timeout_ms=1500,
        concurrency=2,
        rate=RateLimit(10, 60_000),
        limit_key="customer",
        retention_ms=86_400_000,
    )
    assert [param.default_json for param in activity.params] == [None, '"5"', "null"]
    assert activity.params_schema["required"] == ["customer"]
    assert activity.result_schema == {"type": "string"}
    assert (workflow.name, workflow.is_async) == ("shop.nightly-report", True)
    assert workflow.options == FunctionOptions(cron="0 3 * * *", timezone="Europe/Paris")


def test_annotations_may_name_what_is_defined_later():
    node = Node(child=Node(leaf=Leaf(b"\xff")))
    params = walk.encode_params(node, node)
    assert walk.decode_params(params) == ((), {"node": node, "other": node})
    [function] = describe(early_app).functions
    jsonschema.validate(msgspec.json.decode(params), function.params_schema)
    jsonschema.validate(msgspec.json.decode(walk.encode_result([node])), function.result_schema)
    assert not jsonschema.Draft202012Validator(function.params_schema).is_valid({"node": 1})


def test_annotations_may_name_local_classes(app):
    @dataclasses.dataclass
    class Local:
        n: int

    @app.activity()
    def echo(value: Local) -> Local: ...

    assert echo.result_of(b'{"ok": {"n": 1}}') == Local(1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_retries": 1}, "no option max_retries. Did you mean retries"),
        ({"retries": -1}, "retries must be a whole number from 0"),
        ({"retries": True}, "retries must be a whole number"),
        ({"timeout": "30s"}, "timeout must be seconds or a timedelta"),
        ({"timeout": None}, "timeout must be seconds or a timedelta"),
        ({"timeout": 0}, "timeout must be from 0.001 s"),
        ({"timeout": float("nan")}, "timeout must be from"),
        ({"retention": float("inf")}, "retention must be from"),
        ({"backoff": 10, "max_backoff": 1}, "less than the backoff"),
        ({"concurrency": 0}, "concurrency must be a whole number from 1"),
        ({"rate": "10/s"}, r"write rate=\(10, 60\)"),
        ({"rate": (10, 0)}, "the period of rate"),
        ({"limit_key": "custmer"}, "Did you mean customer"),
        ({"raises": KeyError}, r"raises=\[KeyError\]"),
        ({"raises": [KeyboardInterrupt]}, "no subclass of Exception"),
        ({"raises": [KeyError, type("KeyError", (Exception,), {})]}, "two classes named"),
        ({"cron": "61 * * * *"}, "minute takes 0 to 59"),
        ({"cron": "0 0 30 2 *"}, "can never fire"),
        ({"cron": "@daily", "timezone": "Europe/Pariss"}, "Did you mean Europe/Paris"),
        ({"cron": "@daily"}, "give a default to customer"),
        ({"timezone": "UTC"}, "Add cron"),
        ({"name": "shop.charge"}, "without the app's name"),
    ],
)
def test_a_wrong_option_fails_at_the_declaration(app, options, message):
    with pytest.raises(DeclarationError, match=message):
        app.activity(**options)(charge)
    assert not app.functions


def test_a_function_that_cannot_work_fails_at_the_declaration(app):
    def star(*items): ...
    def stars(**items): ...
    def limited(n: int = pydantic.Field(1)): ...
    async def flow(): ...

    def generator():
        yield

    class Mailer:
        def send(self): ...

    for declare, message in [
        (lambda: app.workflow(charge), "async def"),
        (lambda: app.workflow(retries=1)(flow), "only for an activity"),
        (lambda: app.activity(star), r"\*items"),
        (lambda: app.activity(stars), r"\*\*items"),
        (lambda: app.activity(limited), "Annotated"),
        (lambda: app.activity(generator), "generator"),
        (lambda: app.activity(Mailer.send), "is a method"),
        (lambda: app.activity(lambda: 1), "Give it a name="),
        (lambda: app.activity("charge"), "Options go by keyword"),
        (lambda: app.activity(walk), "declared already"),
        (lambda: app.on_start(charge), "no parameters"),
        (lambda: stele.App("shop.jobs"), "cannot be named"),
    ]:
        with pytest.raises(DeclarationError, match=message):
            declare()
    assert app.activity(Mailer().send).name == "shop.send"


def test_a_name_that_is_declared_twice_gives_both_places(app):
    app.activity(charge)
    with pytest.raises(DeclarationError, match=r"twice: at .*\.py:\d+ and at .*\.py:\d+"):

        @app.activity(name="charge")
        def other(): ...


def test_an_annotation_of_no_use_is_named():
    class Row: ...

    def hidden(share: Fraction): ...
    def opaque(row: Row): ...
    def lazy() -> Iterable[int]: ...
    def either(body: str | bytes): ...

    for fn, message in [
        (hidden, "shop.hidden: share .* uses Fraction.*TYPE_CHECKING"),
        (opaque, "shop.opaque: row .* no JSON form.*pass its id"),
        (lazy, "shop.lazy: result .* use a list"),
        (either, "shop.either: body .* cannot tell str from bytes"),
    ]:
        app = stele.App("shop")
        app.activity(fn)
        with pytest.raises(DeclarationError, match=message):
            app.prepare()


def test_a_wrapped_function_keeps_its_signature(app):
    async def fetch(url: str) -> bytes: ...

    wrapper = functools.wraps(fetch)(lambda *args, **kwargs: fetch(*args, **kwargs))
    function = app.activity(wrapper)
    assert (function.is_async, function.encode_params("a")) == (True, b'{"url":"a"}')


def test_params_go_by_name_without_their_defaults(app):
    function = app.activity(charge)
    assert function.encode_params(1) == b'{"customer":1}'
    assert function.encode_params(note="a", customer=1) == b'{"customer":1,"note":"a"}'
    for params in b'[1, "2.50"]', b'{"amount": "2.50", "customer": 1}':
        args, kwargs = function.decode_params(params)
        assert function.fn(*args, **kwargs) == "1 2.50"


def test_positional_only_params_are_passed_by_position(app):
    @app.activity
    def pair(a=1, b=2, /, self=3):
        return a, b, self

    args, kwargs = pair.decode_params(b'{"b": 5, "self": 6}')
    assert pair.fn(*args, **kwargs) == (1, 5, 6)
    assert pair.encode_params(self=1) == b'{"self":1}'


@pytest.mark.parametrize(
    ("params", "message"),
    [
        (b"[]", "needs a value for customer"),
        (b"[1, 2, 3, 4]", "takes 3 params, and was given 4"),
        (b'{"custmer": 1}', "Did you mean customer"),
        (b'["1"]', "shop.charge: customer does not fit"),
        (b"1", "array or object"),
    ],
)
def test_params_that_do_not_fit_are_named(app, params, message):
    with pytest.raises(ValueMismatch, match=message):
        app.activity(charge).decode_params(params)


def test_a_wrong_call_raises_before_redis_is_looked_for(app):
    function = app.activity(charge)
    for call, message in [
        (lambda: function(1), r"charge\.start\(.*charge\.fn\("),
        (lambda: function.start(), "missing a required argument: 'customer'"),
        (lambda: function.start(1, customer=1), "multiple values"),
        (lambda: function.start(1, Decimal(1), "note"), "too many positional"),
        (lambda: function.start(1, nte=1), "unexpected keyword argument 'nte'"),
        (lambda: function.astart("1"), "customer does not fit"),
        (lambda: function.start_many([1]), r"\[\(x,\) for x in items\]"),
        (lambda: function.start_many([(1,), ("2",)]), "Item 1 .* customer does not fit"),
        (lambda: function.options(id="a").start_many([(1,)]), "ids="),
        (lambda: stele.call("shop.charge", 1), "only in a workflow"),
    ]:
        with pytest.raises(TypeError, match=message):
            call()


def test_importing_stele_is_light_and_an_app_loads_no_engine():
    code = (
        "import sys, stele; print(*sys.modules);"
        "[getattr(stele, name) for name in stele.__all__]; stele.App('a'); print(*sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    before, after = (set(line.split()) for line in printed.splitlines())
    assert not {"pydantic", "redis", "msgspec"} & before
    assert not {"wasmtime", "journal", "sandbox", "broker", "workers"} & after


def test_celerys_names_say_what_to_use():
    app = stele.App("shop")
    with pytest.raises(AttributeError, match=r"Use @app\.activity"):
        app.task(print)

    @app.activity
    def add(a: int, b: int) -> int: ...

    with pytest.raises(AttributeError, match=r"Use add\.start\("):
        add.delay(2, 3)
    with pytest.raises(AttributeError, match=r"Use add\.options\("):
        add.options(id="sum").apply_async((2, 3))
    with pytest.raises(AttributeError, match="has no attribute 'strat'"):
        add.strat(2, 3)
