"""The type grammar, and each type's JSON form."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from broker.deploy.manifest.type_grammar import BadType, parse_return_type, parse_type
from broker.types import values
from broker.types.names import PRIMITIVES, Type

RECORD = "record { exit-code: u8, note: option<string> }"
VARIANT = "variant { not-found, bad-input(string) }"


def check(type, text, complete=True):
    return values.checker(parse_type(type), complete)(values.decode(text.encode()))


@pytest.mark.parametrize(
    ("type", "text", "standard"),
    [
        ("bool", "true", None),
        ("string", '""', None),
        ("char", '"\\ud83d\\ude00"', None),
        ("u64", "18446744073709551615", None),
        ("s64", "-9223372036854775808", None),
        ("u16", "1e3", "1000"),
        ("u8", "1.0", "1"),
        ("f64", "0.1", None),
        ("f64", "9007199254740991", None),
        ("f64", "9007199254740993", "9007199254740992.0"),
        ("f64", "121932631112635269", "1.2193263111263526e17"),
        ("f32", "0.1", "0.10000000149011612"),
        ("f32", "16777217", "16777216.0"),
        ("f32", "0.5", None),
        ("json", '{"a-b": [null, 1.5]}', None),
        ("list<u8>", "[0, 255]", None),
        ("tuple<u8, string>", '[1, "a"]', None),
        ("option<option<u8>>", "null", None),
        (RECORD, '{"exit-code": 1}', '{"exit_code": 1, "note": null}'),
        (RECORD, '{"note": "a", "exit_code": 1}', '{"exit_code": 1, "note": "a"}'),
        ("enum { out-of-stock }", '"out-of-stock"', '"out_of_stock"'),
        (VARIANT, '"not-found"', '"not_found"'),
        (VARIANT, '{"bad-input": "why"}', '{"bad_input": "why"}'),
        ("result<u8>", '{"err": null}', None),
        ("result<_, string>", '{"ok": null}', None),
        ("flags { a-b, c }", '["c", "a-b"]', '["c", "a_b"]'),
    ],
)
def test_a_value_that_fits_comes_out_in_its_standard_form(type, text, standard):
    assert json.dumps(check(type, text)) == json.dumps(json.loads(standard or text))


@pytest.mark.parametrize(
    ("type", "text", "problem"),
    [
        ("bool", "1", "must be true or false"),
        ("string", "1", "must be a string"),
        ("u8", '"1"', "from 0 to 255"),
        ("u8", "true", "from 0 to 255"),
        ("u8", "256", "from 0 to 255"),
        ("s8", "1.5", "from -128 to 127"),
        ("u64", "1e18", "may have been rounded"),
        ("string", '"\\ud83d"', "half of a surrogate pair"),
        ("f64", "null", "must be a number"),
        ("f64", "1" + "0" * 400, "within the range of f64"),
        ("f32", "1e300", "within the range of f32"),
        ("json", '[{"a": 1, "b": {"c": 2, "c": 2}}]', 'has the key "c" twice'),
        ("json", '{"a": 1, "a": "\\u003a"}', 'has the key "a" twice'),
        ("char", '"ab"', "one character"),
        ("json", "[" * 200 + "]" * 200, "more than 128 levels"),
        ("list<u8>", '{"0": 1}', "must be an array"),
        ("list<tuple<u8, u8>>", "[[1, 2], [3, -1]]", "v[1][1] must be"),
        ("tuple<u8, u8>", "[1]", "an array of 2"),
        (RECORD, '{"exitCode": 1}', "Did you mean exit_code?"),
        (RECORD, "{}", "lacks the field exit_code"),
        (RECORD, '{"exit-code": 1, "exit_code": 1}', "two spellings"),
        (RECORD, '{"exit_code": 1, "note": 2}', "v.note must be a string"),
        ("enum { a, b }", '"c"', "It has a, b"),
        ("enum { a, b }", "[]", "has no case"),
        (VARIANT, '{"not_found": null}', "has no payload"),
        (VARIANT, '"bad_input"', "its payload"),
        (VARIANT, '{"bad_input": "a", "not_found": null}', "one key"),
        ("result<u8>", '{"err": 1}', "v.err must be null"),
        ("result", '{"okay": null}', '{"ok": value}'),
        ("flags { a }", '["a", "a"]', "twice"),
        ("flags { a }", '["b"]', "has no flag"),
    ],
)
def test_a_value_that_does_not_fit_is_told_where_and_why(type, text, problem):
    with pytest.raises(values.TypeMismatch) as raised:
        check(type, text)
    assert problem in raised.value.describe("v")


def test_a_parameter_keeps_its_omitted_fields_omitted():
    assert check(RECORD, '{"exit-code": 1}', complete=False) == {"exit_code": 1}


names = st.lists(
    st.sampled_from(["a", "b-2", "list", "result", "type", "u8"]), min_size=1, unique=True
).map(tuple)


def compounds(inner):
    def named(kind, member):
        return names.flatmap(
            lambda chosen: st.tuples(*[member] * len(chosen)).map(lambda of: Type(kind, of, chosen))
        )

    return st.one_of(
        st.builds(Type, st.sampled_from(["list", "option"]), st.tuples(inner)),
        st.builds(Type, st.just("tuple"), st.lists(inner, min_size=1, max_size=4).map(tuple)),
        st.builds(Type, st.just("result"), st.tuples(st.none() | inner, st.none() | inner)),
        st.builds(Type, st.sampled_from(["enum", "flags"]), st.just(()), names),
        named("record", inner),
        named("variant", st.none() | inner),
    )


@given(st.recursive(st.sampled_from(PRIMITIVES).map(Type), compounds, max_leaves=12))
def test_every_type_is_read_back_as_it_prints(type):
    assert parse_type(str(type)) == type
    assert parse_type(str(type).replace(" ", "\r\n\t")) == type


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("strng", "Did you mean string?"),
        ("i32", "Did you mean s32?"),
        ("list<u8", "ends too soon"),
        ("", "ends too soon"),
        ("record { a: u8, }", "no trailing commas"),
        ("record { a_b: u8 }", "Write a_b as a-b"),
        ("enum { a, a }", "appears twice"),
        ("result<_>", "goes wrong"),
        ("list<" * 1000, "nested more than 64"),
    ],
)
def test_a_bad_type_is_refused_with_the_mend(text, problem):
    with pytest.raises(BadType, match=problem):
        parse_type(text)


def test_only_fallible_return_types_are_allowed():
    for text in (
        "result",
        "result<u8>",
        "result<_, string>",
        "result<u8, variant { execution-failed }>",
    ):
        assert str(parse_return_type(text)) == text
    with pytest.raises(BadType, match='write "result<u32, string>"'):
        parse_return_type("u32")
    for error in (
        "u8",
        "enum { execution-failed }",
        "variant { a }",
        "variant { execution-failed(u8) }",
    ):
        with pytest.raises(BadType, match="execution-failed"):
            parse_return_type(f"result<u8, {error}>")
