"""Every WIT type crosses into a component and out again unchanged."""

import asyncio
import ctypes
import json

from hypothesis import given, settings
from hypothesis import strategies as st
from wasmtime import _ffi, wat2wasm

from sandbox.component import fiber, values
from tests.support.apps import entry
from tests.test_sandbox.component import shapes
from tests.test_sandbox.component.apps import FILES, FLOW, MAY_BUILD, STEPS, both, steps

pytestmark = MAY_BUILD

EXAMPLES = 12


def examples():
    found = []
    for number, type in enumerate(shapes.TYPES):

        @settings(max_examples=EXAMPLES)
        @given(st.tuples(st.just(number), shapes.values(type)))
        def collect(example):
            found.append(example)

        collect()
    return [*found, (0, {"err": True}), (0, {"ok": 1}), (1, {"err": "no"}), (1, {"ok": None})]


async def test_every_type_crosses_as_an_export_and_as_an_import(engine):
    """The workflow hands each value to the activity, so it crosses six times."""
    await engine.start(*both(), files=FILES)
    cases = examples()
    calls = (engine.call(f"{FLOW}.echo-n{number}", value) for number, value in cases)
    for (number, value), outcome in zip(cases, await asyncio.gather(*calls), strict=True):
        # As text, where true is not 1 and -0.0 is not 0.0.
        sent, got = (json.dumps(each, sort_keys=True) for each in ({"ok": value}, outcome))
        assert got == sent, shapes.TYPES[number]


async def test_a_number_out_of_range_never_reaches_the_guest(engine):
    await engine.start(steps(), files=FILES)
    outcome = await engine.call(f"{STEPS}.echo-n3", 300)
    assert outcome["rejected"]["code"] == "invalid_params"

    large = [list(range(256)) * 2000, []]
    assert await engine.call(f"{STEPS}.echo-n5", large) == {"ok": large}


async def test_a_list_longer_than_the_limit_is_refused_unread(engine):
    wasm = wat2wasm("""(component
      (core module $m
        (memory (export "memory") 3200)
        (func (export "make") (param i32) (result i32)
          (i32.store (i32.const 8) (local.get 0))
          (i32.const 0)))
      (core instance $i (instantiate $m))
      (func $make (param "length" u32) (result (result (list u8)))
        (canon lift (core func $i "make") (memory (core memory $i "memory"))))
      (instance $api (export "make" (func $make)))
      (export "t:wat/api" (instance $api)))""")
    await engine.configure("value_limit", "1KiB")
    declared = entry("activity_wasm", location="a.wasm", max_retries=0)
    await engine.start(declared, files={"a.wasm": bytes(wasm)})
    assert await engine.call(".../api.make", 3) == {"ok": [0, 0, 0]}
    for length in 1000, 200_000_000:
        failed = (await engine.call(".../api.make", length))["execution_failed"]
        assert failed["kind"] == "value_too_large" and "value_limit" in failed["reason"]
    failed = (await engine.call(".../api.make", 4_000_000_000))["execution_failed"]
    assert "out of bounds" in failed["reason"]


async def test_the_host_refuses_what_json_would_change_and_names_its_path(engine):
    wasm = wat2wasm("""(component
      (core module $m
        (memory (export "memory") 1)
        (func (export "make") (result i32)
          (i32.store (i32.const 4) (i32.const 16))
          (i32.store (i32.const 8) (i32.const 2))
          (f32.store (i32.const 20) (f32.const nan))
          (i32.const 0)))
      (core instance $i (instantiate $m))
      (func $make (result (result (list f32)))
        (canon lift (core func $i "make") (memory (core memory $i "memory"))))
      (instance $api (export "make" (func $make)))
      (export "t:wat/api" (instance $api)))""")
    declared = entry("activity_wasm", location="a.wasm")
    await engine.start(*both(declared), files=FILES | {"a.wasm": bytes(wasm)})
    failed = (await engine.call("t:wat/api.make"))["execution_failed"]
    assert "In its result, ok[1] is a NaN or an infinity" in failed["reason"]

    unchecked = "steps.echo_n3.__wrapped__(Some(None))"  # as another language would send it
    failed = (await engine.call(f"{FLOW}.run", unchecked))["execution_failed"]
    assert "steps.echo-n3, value is some(none)" in failed["reason"]


def test_wasmtimes_cells_are_laid_out_as_we_read_them():
    cell = _ffi.wasmtime_component_val_t
    assert values.WORDS.size == fiber.CELL and cell.of.offset == 8
    assert ctypes.sizeof(_ffi.wasmtime_component_valrecord_entry_t) == 16 + fiber.CELL
    assert _ffi.wasmtime_component_valvariant_t.val.offset == 16
    assert _ffi.wasmtime_component_valresult_t.val.offset == 8
    for kind, number in values.KINDS.items():
        name = "RESOURCE" if kind == "own" else kind.upper()
        assert getattr(_ffi, f"WASMTIME_COMPONENT_{name}").value == number
