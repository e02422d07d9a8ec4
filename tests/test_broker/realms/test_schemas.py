"""A handler's values: their bounds, and their schemas."""

import json
import tracemalloc

import pytest

from broker.realms import schemas
from broker.types.values import TypeMismatch


def check(schema, text):
    return schemas.Schema(schema).check(schemas.read(text.encode()), len(text))


@pytest.mark.parametrize(
    ("schema", "good", "bad", "problem"),
    [
        ({"type": ["string", "null"]}, "null", "0", " fails the keyword type"),
        ({"type": "integer"}, "1.0", "true", "type"),
        ({"enum": [1, "a"]}, "1", "true", "enum"),
        ({"maxLength": 1}, '"\\ud83d\\ude00"', '"ab"', "maxLength"),
        ({"multipleOf": 0.01}, "0.07", "0.075", "multipleOf"),
        ({"exclusiveMaximum": 3}, "2.9", "3", "exclusiveMaximum"),
        ({"oneOf": [{"minimum": 0}, {"maximum": 5}]}, "9", "3", "oneOf"),
        ({"required": ["sku"]}, '{"sku": 0}', '{"SECRET": 0}', "required: it lacks sku"),
        (
            {"properties": {"a": {"items": {"minimum": 1}}}},
            '{"a": [1]}',
            '{"a": [1, 0]}',
            ".a[1] fails",
        ),
        ({"properties": {"a": False}}, "{}", '{"a": "SECRET"}', "fails the keyword false"),
        ({"additionalProperties": False}, "{}", '{"SECRET": 0}', "additionalProperties"),
        ({"additionalProperties": {"const": 1}}, '{"a": 1}', '{"SECRET": "SECRET"}', ".* fails"),
    ],
)
def test_a_refusal_names_the_path_and_the_keyword_and_never_the_data(schema, good, bad, problem):
    assert check(schema, good) == json.loads(good)
    for padded in bad, bad + " " * 1000:
        with pytest.raises(TypeMismatch) as raised:
            check(schema, padded)
        assert problem in raised.value.describe("") and "SECRET" not in raised.value.describe("")


@pytest.mark.parametrize(
    ("within", "past", "limit"),
    [
        ("[" * 32 + "]" * 32, "[" * 33 + "]" * 33, "32 levels"),
        ("[]", "[" * 500_000, "32 levels"),
        (json.dumps([0] * 99_999), json.dumps([0] * 100_000), "100,000"),
        (json.dumps("é" * 65_536), json.dumps("é" * 65_537), "65,536 characters"),
        ("{}", json.dumps({"k" * 65_537: 0}), "65,536 characters"),
        ("9" * 1000, "1" + "0" * 1000, "1,000 digits"),
        ("0", "9" * 9000, "1,000 digits"),
        ("0." + "1" * 1000, "0." + "1" * 1001, "1,000 digits"),
        ("1e-1000", "1e-1001", "1,000 digits"),
        ("1e308", "1e" + "9" * 30, "1,000 digits"),
    ],
    ids=lambda text: text[:12],
)
def test_bounds(within, past, limit):
    assert check({}, within) == json.loads(within)
    with pytest.raises(schemas.OutOfBounds, match=limit):
        check({}, past)


def test_work_is_bounded_even_under_a_named_draft():
    draft = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    slow = draft | {"items": draft | {"allOf": [{"minimum": 0}] * 16}}
    with pytest.raises(schemas.OutOfBounds, match="100,000 steps"):
        check(slow, json.dumps([1] * 10_000))


def test_nothing_is_filled_in_but_an_outputs_needless_null_is_dropped():
    row = {
        "properties": {
            "note": {"type": "string", "default": "x"},
            "free": {},
            "id": {"type": "string"},
        }
    }
    schema = schemas.Schema({"items": row | {"required": ["id"]}})
    assert schema.check([{"id": "a"}], 0) == [{"id": "a"}]
    nulls = [{"id": "a", "note": None, "free": None}]
    assert schema.check_output(nulls, 0) == [{"id": "a", "free": None}]
    with pytest.raises(TypeMismatch):
        schema.check(nulls, 0)
    with pytest.raises(TypeMismatch):
        schema.check_output([{"id": None}], 0)


def test_failing_branches_cost_no_memory():
    branches = [{"items": {"const": "x" * 60_000}}, {"type": "null"}]
    tracemalloc.start()
    with pytest.raises(TypeMismatch):
        check({"anyOf": branches}, str([0] * 12_000))
    assert tracemalloc.get_traced_memory()[1] < 5 << 20
    tracemalloc.stop()


def test_a_boolean_branch_counts_as_work():
    with pytest.raises(schemas.OutOfBounds):
        check({"items": {"anyOf": [*[False] * 15, True]}}, str([0] * 10_000))
