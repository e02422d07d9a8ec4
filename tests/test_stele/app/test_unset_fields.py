"""A field of a model that was never set is still unset when the model arrives."""

import json
from datetime import datetime
from decimal import Decimal
from uuid import UUID, uuid4

import pydantic
import pytest
from pydantic import BaseModel, Field

from stele.app.signature import Signature
from stele.app.values.codec import Codec
from tests.test_stele.app.test_values import NOON, Cat, Colour, Patch


class Dog(BaseModel):
    tricks: int = 0


def test_a_partial_update_keeps_its_unset_fields():
    codec = Codec(Patch, "value", omit_unset=True)
    for patch in Patch(), Patch(name=None), Patch(active=False):
        received = codec.decode(codec.encode(patch))
        assert received.model_dump() == patch.model_dump()
        assert received.model_fields_set - {"key"} == patch.model_fields_set
    pets = Codec(Cat | Dog, "value", omit_unset=True)
    assert pets.decode(pets.encode(Dog())) == Dog()


def test_an_unset_decimal_enum_or_empty_collection_stays_unset():
    class Product(pydantic.BaseModel):
        price: Decimal = Decimal(0)
        colour: Colour = next(iter(Colour))
        tags: list[str] = []
        sizes: set[int] = pydantic.Field(default_factory=set)

    codec = Codec(Product, "value", omit_unset=True)
    assert codec.decode(codec.encode(Product())).model_fields_set == set()
    assert codec.decode(codec.encode(Product(tags=[]))).model_fields_set == {"tags"}
    appended = Product()
    appended.tags.append("new")
    assert codec.decode(codec.encode(appended)).tags == ["new"]


def test_an_unset_collection_of_constants_stays_unset():
    class Account(pydantic.BaseModel):
        roles: list[str] = ["reader"]
        limits: dict[str, tuple[int, int]] = {"daily": (1, 5)}

    codec = Codec(Account, "value", omit_unset=True)
    assert codec.decode(codec.encode(Account())).model_fields_set == set()
    assert codec.decode(codec.encode(Account(roles=["reader"]))).model_fields_set == {"roles"}


def test_an_unset_default_that_may_vary_keeps_its_value_and_stays_unset():
    class Line(BaseModel):
        at: datetime = NOON
        key: UUID = Field(default_factory=uuid4, alias="Key")

    class Order(BaseModel):
        lines: dict[int, list[Line]]
        first: Line = Field(default_factory=Line)

    def update(order: Order, pet: Cat | Dog): ...

    signature = Signature("update", update, {})
    sent = {"order": Order(lines={7: [Line(at=NOON), Line()]}), "pet": Dog()}
    encoded = signature.encode((), sent)
    _, received = signature.decode(encoded)
    for name, model in sent.items():
        assert received[name].model_dump() == model.model_dump()
        assert received[name].model_fields_set == model.model_fields_set
    assert received["order"].model_dump(exclude_unset=True) == {"lines": {7: [{"at": NOON}, {}]}}
    assert received["order"].first.model_fields_set == set()
    assert signature.encode((), received) == encoded


@pytest.mark.parametrize("tree", [1, {"absent": {}}, {"patch": {"$": 1}}, {"patch": {"$": [[]]}}])
def test_a_malformed_list_of_unset_fields_changes_nothing(tree):
    def update(patch: Patch): ...

    params = json.dumps({"patch": {"name": "Ada"}, "$unset": tree}).encode()
    _, received = Signature("update", update, {}).decode(params)
    assert received["patch"].model_fields_set == {"name"}
