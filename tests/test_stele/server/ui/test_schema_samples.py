"""The sample parameters that a Python function's page offers."""

import enum
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Literal
from uuid import UUID

import msgspec
from pydantic import BaseModel, Field

import stele
from stele.app.describe import describe
from stele.server.ui.schema_samples import sample_of


class Size(enum.Enum):
    SMALL = "small"


class Order(BaseModel):
    id: UUID
    size: Size
    total: Decimal
    count: Annotated[int, Field(gt=0)]
    share: Annotated[float, Field(gt=0, lt=1)]
    skus: Annotated[list[str], Field(min_length=1)]
    parent: "Order | None"


def test_the_function_accepts_its_sample():
    app = stele.App("shop")

    @app.activity
    def place(
        order: Order,
        when: tuple[date, datetime, timedelta],
        mode: Literal["a", "b"],
        data: bytes,
        note: str = "",
    ) -> None: ...

    sample = sample_of(describe(app).functions[0].params_schema)
    _, arguments = place.decode_params(msgspec.json.encode(sample))
    assert list(arguments) == ["order", "when", "mode", "data"]
    assert arguments["order"].count == 1
