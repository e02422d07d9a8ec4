"""Two Python guests, which the cache builds once, and tiny components written as text."""

import json
import textwrap
from pathlib import Path

import pytest
from wasmtime import wat2wasm

from broker.types.wit.model import Use, WitInterface
from broker.types.wit.printer import declare, print_packages
from sandbox.types import Signature, Type
from tests.support.apps import ADD, activity, entry, stub
from tests.test_sandbox.component.shapes import TYPES

MAY_BUILD = pytest.mark.timeout(300)  # whichever test comes first builds and compiles the guests
GUESTS = Path(__file__).with_name("guests")
STEPS, FLOW = "t:py/steps", "t:py/flow"
RUN = "run: func(code: string) -> result<string, string>;"
MORE_STEPS = """
  variant oops { execution-failed, busy, permanent-no(string) }
  enum speed { slow, next-day }
  flags extras { gift, insured }
  record line { sku: string, count: u32, %from: option<char> }
  record order { lines: list<line>, paid: bool, speed: speed, extras: extras, last: option<oops> }
  echo-order: func(order: order) -> result<order, string>;
  run-order: func(code: string) -> result<order, string>;
  run-nothing: func(code: string) -> result;
  run-floats: func(code: string) -> result<tuple<option<f64>, list<f32>>, string>;
  run-bare: func(code: string) -> result;
  run-variant: func(code: string) -> result<_, oops>;
"""
JAVASCRIPT = (
    ADD,
    activity("hang", "() => new Promise((done) => setTimeout(done, 1e6))"),
    activity("wrap", "(value) => ({ value })", "value: json"),
    stub("ask"),
)


def _wit():
    echoes = {
        f"echo-n{number}": Signature(("value",), (type,), Type("result", (type, Type("string"))))
        for number, type in enumerate(TYPES)
    }
    steps = declare(STEPS, echoes, {})
    flow = WitInterface(FLOW, {}, {name: Use(STEPS, name) for name in steps.types}, steps.functions)
    text = print_packages([steps, flow])["t:py"]
    text = text.replace("interface steps {", f"interface steps {{ {RUN} {MORE_STEPS}")
    return text.replace("interface flow {", f"interface flow {{ {RUN}")


FILES = {
    "steps.py": (GUESTS / "steps.py").read_text(),
    "flow.py": (GUESTS / "flow.py").read_text(),
    "pricing/rates.py": "RATE = 7",
    "wit/py.wit": _wit(),
    "wit/deps/app/api.wit": (GUESTS / "api.wit").read_text(),
}


def steps(**keys):
    return entry("activity_wasm", location="steps.py", **{"max_retries": 0} | keys)


def both(*more, **flow_keys):
    return steps(), entry("workflow_wasm", location="flow.py", **flow_keys), *JAVASCRIPT, *more


async def result_of(engine, interface, code, id=None):
    """What the code left in `result`."""
    return value_of(await engine.call(f"{interface}.run", textwrap.dedent(code), id=id))


async def raised_by(engine, interface, expressions, setup=""):
    """For each expression, the exception that it raises, as `Type: message`, or None."""
    code = f"""{textwrap.dedent(setup)}
result = []
for expression in {list(expressions)!r}:
    try:
        eval(expression)
        result.append(None)
    except Exception as error:
        result.append(f"{{type(error).__name__}}: {{error}}")
"""
    return await result_of(engine, interface, code)


def value_of(outcome):
    assert "ok" in outcome, outcome
    return json.loads(outcome["ok"])


def component(body="i32.const 0", *, imports="", exports="", name="t:wat/api", function="go"):
    """Its function has the type `func() -> result`, and `$bare` has no result."""
    return bytes(
        wat2wasm(f"""(component {imports}
          (core module $m
            (memory (export "memory") 1)
            (func $go (export "go") (result i32) {body})
            (func (export "bare")))
          (core instance $i (instantiate $m))
          (func $go (result (result)) (canon lift (core func $i "go")))
          (func $bare (canon lift (core func $i "bare")))
          (instance $api (export "{function}" (func $go)))
          (export "{name}" (instance $api))
          {exports})""")
    )


def importing(interface, function="f", signature=""):
    return component(
        imports=f'(import "{interface}" (instance (export "{function}" (func {signature}))))'
    )
