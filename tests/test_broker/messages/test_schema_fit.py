"""A sender is refused only a value that the workflow would turn down too."""

import json
from datetime import datetime
from decimal import Decimal
from typing import Literal

import pytest
from pydantic import BaseModel

from broker.messages.schema_fit import check_fit
from broker.types.values import TypeMismatch


class Line(BaseModel):
    count: int


class Order(BaseModel):
    plan: Literal["pro", "free"] = "free"
    lines: list[Line] = []
    due: datetime | None = None
    price: Decimal = Decimal(0)
    is_gift: bool = False
    pair: tuple[int, str] = (0, "")
    earlier: "Order | None" = None


@pytest.mark.parametrize(
    "value",
    [
        {"lines": [{"count": "5"}, {"count": 5.0, "extra": 1}]},
        {"due": 1700000000, "price": "1.5", "is_gift": "yes", "pair": [1, "a"]},
        {"earlier": {"earlier": None}},
    ],
)
def test_what_the_workflow_would_convert_is_let_through(value):
    Order.model_validate_json(json.dumps(value))
    check_fit(Order.model_json_schema(), value)


def test_null_stands_for_a_message_with_no_fields():
    check_fit(Order.model_json_schema(), None)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("pro", "value must be an object"),
        ({"plan": "pra"}, 'value.plan must be one of "pro", "free"'),
        ({"lines": [{"count": 1}, {}]}, "value.lines[1] lacks the field count"),
        ({"lines": [{"count": "many"}]}, "value.lines[0].count must be a whole number"),
        ({"earlier": []}, "value.earlier has none of the forms"),
    ],
)
def test_a_plain_misfit_is_named(value, words):
    with pytest.raises(TypeMismatch) as caught:
        check_fit(Order.model_json_schema(), value)
    assert words in caught.value.describe("value")
