"""Types of every kind, and values of them."""

import random

from hypothesis import strategies as st

from broker.deploy.manifest.type_grammar import parse_type
from broker.types.names import INTEGERS, PRIMITIVES, Type, snake

SCALARS = [kind for kind in PRIMITIVES if kind != "json"]
NAMES = "a", "b-c", "type", "list", "HTTP-ok", "x2", "ok", "err"
# Those that wasmtime-py's own mapping gets wrong come first.
CHOSEN = (
    "result<u32, bool>",
    "result<option<u32>, string>",
    "variant { a(u8), b(bool), c(f64), d }",
    "option<option<u8>>",
    "option<result>",
    "list<list<u8>>",
    f"tuple<{', '.join(SCALARS)}>",
    f"tuple<{', '.join(f'list<{kind}>' for kind in SCALARS)}>",
    f"flags {{ {', '.join(f'f{n}' for n in range(32))} }}",
)


def random_type(draw, depth):
    compounds = "list", "option", "tuple", "result", "record", "variant", "enum", "flags"
    kind = draw.choice(compounds if depth else SCALARS)
    names = tuple(draw.sample(NAMES, draw.randint(1, 4)))

    def inner(optional=False):
        absent = optional and draw.random() < 0.3
        return None if absent else random_type(draw, draw.randrange(depth))

    match kind:
        case "list" | "option":
            return Type(kind, (inner(),))
        case "tuple":
            return Type(kind, tuple(inner() for _ in names))
        case "result":
            return Type(kind, (inner(True), inner(True)))
        case "record" | "variant":
            return Type(kind, tuple(inner(kind == "variant") for _ in names), names)
        case "enum" | "flags":
            return Type(kind, (), names)
    return Type(kind)


_draw = random.Random(6)
TYPES = [*map(parse_type, CHOSEN), *(random_type(_draw, 3) for _ in range(24))]


def values(type):
    """In their standard JSON forms."""
    if type is None:
        return st.none()
    kind, inner, names = type.kind, [*map(values, type.of)], [*map(snake, type.names)]
    if kind in INTEGERS:
        return st.sampled_from(INTEGERS[kind]) | st.integers(*INTEGERS[kind])
    match kind:
        case "bool":
            return st.booleans()
        case "f32" | "f64":
            return st.floats(allow_nan=False, allow_infinity=False, width=int(kind[1:]))
        case "char":
            return st.characters(codec="utf-8")
        case "string":
            return st.text(max_size=8)
        case "list":
            return st.lists(inner[0], max_size=4)
        case "option":
            return st.none() | inner[0]
        case "tuple":
            return st.tuples(*inner).map(list)
        case "record":
            return st.fixed_dictionaries(dict(zip(names, inner, strict=True)))
        case "enum":
            return st.sampled_from(names)
        case "flags":
            return st.sets(st.sampled_from(names)).map(lambda on: [n for n in names if n in on])
        case "result":
            return st.fixed_dictionaries({"ok": inner[0]}) | st.fixed_dictionaries(
                {"err": inner[1]}
            )
    cases = zip(names, type.of, inner, strict=True)
    return st.one_of(
        st.fixed_dictionaries({n: case}) if of else st.just(n) for n, of, case in cases
    )
