"""The grammar of types, and values held against them."""

import json

from broker.deploy.manifest.type_grammar import BadType, parse_type
from broker.types import values
from broker.types.names import PRIMITIVES
from tests.test_fuzz.fuzzer import trying

WORDS = [*PRIMITIVES, "list", "option", "tuple", "result", "record", "variant", "enum", "flags"]
SAMPLES = {
    "list<tuple<u8, s64, f32, f64, char, bool>>": [[1, -2, 0.5, 3, "x", True]],
    "record { order-id: string, note: option<json> }": {"order-id": "A", "note": {"a": [1]}},
    "result<list<u64>, variant { execution-failed, late(u32) }>": {"err": {"late": 3}},
    "result<_, enum { red, dark-blue }>": {"err": "dark-blue"},
    "tuple<flags { read, write }, option<option<result>>>": [["read"], {"ok": None}],
}


def test_a_type_is_refused_or_reads_back_as_it_prints(fuzz):
    accepted = 0
    for _ in fuzz.rounds(2000):
        with trying(text := fuzz.text(fuzz.choice([*SAMPLES]), WORDS), BadType):
            parsed = parse_type(text)
            values.checker(parsed, True)
            accepted += 1
            with trying(text):
                assert parse_type(str(parsed)) == parsed
    assert accepted


def test_a_value_is_refused_or_has_one_standard_form(fuzz):
    checks = {text: values.checker(parse_type(text), True) for text in SAMPLES}
    accepted = 0
    for _ in fuzz.rounds(4000):
        type, sample = fuzz.choice([*SAMPLES.items()])
        with trying((type, given := fuzz.json(json.dumps(sample).encode()))):
            try:
                standard = values.complete(checks[type], values.decode(given), 1 << 20)
            except values.TypeMismatch as mismatch:
                assert mismatch.describe("It").encode().endswith((b".", b"?"))
            else:
                accepted += 1
                assert values.complete(checks[type], values.decode(standard), 1 << 20) == standard
    assert accepted
