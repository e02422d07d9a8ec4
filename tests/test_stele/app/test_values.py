"""Values go by their annotations, and come back the same or not at all."""

import dataclasses
import enum
import json
import math
import subprocess
import sys
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NotRequired, TypedDict, TypeVar
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field, SecretStr, computed_field, model_validator
from pydantic.alias_generators import to_camel

from stele import ValueMismatch
from stele.app.values.codec import Codec

T = TypeVar("T")
NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class File(BaseModel):
    name: str
    data: bytes
    tags: set[str] = set()


class SignedFile(File):
    signature: str


@dataclasses.dataclass(frozen=True)
class Point:
    x: int
    y: float | None = None


class Row(TypedDict):
    data: bytes
    children: NotRequired[list["Row"]]


@dataclasses.dataclass
class Table:
    rows: list[Row]


class Pair(NamedTuple):
    left: Decimal
    right: bytes


class Box(BaseModel, Generic[T]):
    item: T


class Tree(BaseModel):
    data: bytes
    children: list["Tree"] = []


class Camel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)
    first_name: str


class Aliased(BaseModel):
    a: int = Field(serialization_alias="out")
    b: int = Field(validation_alias=pydantic.AliasChoices("x", "y"))


class Computed(BaseModel):
    model_config = ConfigDict(extra="forbid")
    side: int

    @computed_field
    def area(self) -> int:
        return self.side**2


class Preprocessed(BaseModel):
    when: datetime
    amount: Decimal
    colour: Colour
    data: bytes
    point: Point
    pair: tuple[int, UUID]
    by_id: dict[int, set[str]]
    queue: deque[int]
    path: Path
    flag: bool = False

    @model_validator(mode="before")
    @classmethod
    def keep(cls, data):
        return data


class Hex(BaseModel):
    model_config = ConfigDict(ser_json_bytes="hex", val_json_bytes="hex")
    data: bytes


class Encoded(BaseModel):
    data: pydantic.Base64Bytes


class Sized(BaseModel):
    data: bytes
    _size: int

    def __init__(self, **fields):
        super().__init__(**fields)
        self._size = len(self.data)


class Login(BaseModel):
    password: SecretStr


class Hidden(BaseModel):
    token: str = Field("", exclude=True)
    _cache: int = 0


class Doubling(BaseModel):
    n: Annotated[int, pydantic.AfterValidator(lambda n: 2 * n)]


class Patch(BaseModel):
    name: str | None = None
    active: bool = True
    key: UUID = Field(default_factory=uuid4)


class Cat(BaseModel):
    lives: int = 9


PREPROCESSED = Preprocessed(
    when=NOON,
    amount=Decimal("1.10"),
    colour=Colour.RED,
    data=b"\xff",
    point=Point(1),
    pair=(1, UUID(int=1)),
    by_id={1: {"a"}},
    queue=deque([1]),
    path=Path("a b"),
)


def with_cache():
    hidden = Hidden()
    hidden._cache = 1
    return hidden


def cycle():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (int, 2**200, 2**200),
        (float, 1, 1),
        (Decimal, Decimal("19.90"), "19.90"),
        (bytes, b"\xfb\xff", "+/8="),
        (bytes | None, None, None),
        (int | bytes, 1, 1),
        (dict[bytes, int], {b"\xff": 1}, {"/w==": 1}),
        (dict[int, Colour], {1: Colour.RED}, {"1": "red"}),
        (set[int], {10, 9, -1}, [-1, 9, 10]),
        (set[int] | list[str], ["b", "a"], ["b", "a"]),
        (frozenset[Colour | None], frozenset({None, *Colour}), ["blue", "red", None]),
        (File, File(name="a", data=b"\xff", tags={"b", "a"}), {"name": "a", "data": "/w==", "tags": ["a", "b"]}),
        (Table, Table([{"data": b"", "children": [{"data": b"\xff"}]}]), {"rows": [{"data": "", "children": [{"data": "/w=="}]}]}),
        (Pair, Pair(Decimal(1), b"\xff"), ["1", "/w=="]),
        (Box[bytes], Box[bytes](item=b"\xff"), {"item": "/w=="}),
        (Box[int], Box(item=1), {"item": 1}),
        (Tree, Tree(data=b"", children=[Tree(data=b"\xff")]), {"data": "", "children": [{"data": "/w==", "children": []}]}),
        (Camel, Camel(firstName="Ann"), {"firstName": "Ann"}),
        (Aliased, Aliased(a=1, x=2), {"a": 1, "b": 2}),
        (Computed, Computed(side=2), {"side": 2}),
        (Hex, Hex(data=b"\xff"), {"data": "ff"}),
        (Encoded, Encoded(data=b"/w=="), {"data": "/w=="}),
        (Hidden, Hidden(), {}),
        (tuple[Sized, Sized], (Sized(data=b"\xff"),) * 2, [{"data": "/w=="}] * 2),
        (Decimal, 0, 0),
        (Mapping[str, list[int]], defaultdict(list, a=[1]), {"a": [1]}),
        (Any, {"a": [1, 1.5, None, True]}, {"a": [1, 1.5, None, True]}),
    ],
)  # fmt: skip
def test_a_value_has_this_json_and_comes_back(annotation, value, expected):
    codec = Codec(annotation, "value")
    encoded = codec.encode(value)
    assert json.loads(encoded) == expected
    assert codec.decode(encoded) == value


@pytest.mark.parametrize(
    ("annotation", "value", "message"),
    [
        (int, "1", "value does not fit.*integer"),
        (int, True, "value is of type bool"),
        pytest.param(int, 10**5000, "^value ", id="huge"),
        (Decimal, 19.99, "value is of type float, and would come back as Decimal"),
        (Decimal, Decimal("NaN"), "value does not fit.*finite"),
        (list[float], [1.0, math.nan], r"value\[1\] is nan"),
        (Point, Point(1, math.inf), r"value\.y is inf"),
        (Point, Point("1"), r"value\.x does not fit"),
        (Point, {"x": 1}, r"value is a dict, and must be of type Point\. Write Point\("),
        (list[Patch], [{"name": "Ada"}], r"value\[0\] is a dict, and must be of type Patch"),
        (Patch, {"name": 7}, r"value\.name does not fit"),
        (str, "\ud800", "value has a lone surrogate"),
        (UUID | str, str(UUID(int=1)), "value is of type str, and would come back as UUID"),
        (date, NOON, "^value "),
        (Login, Login(password="hunter2"), r"value\.password is a SecretStr"),
        (list[File], [SignedFile(name="", data=b"", signature="s")], r"value\[0\] is of type SignedFile.*without signature"),
        (Hidden, Hidden(token="hunter2"), r"value\.token would come back with another value"),
        (Hidden, with_cache(), r"value\._cache would come back with another value"),
        (Doubling, Doubling(n=1), r"value\.n would come back with another value"),
        (Row, {"data": b"", "more": 1}, r"value\.more would be lost"),
        (Any, {"a": (1, 2)}, r"value\.a is of type tuple, and would come back as list"),
        (Any, {"a": {1: 2}}, r"value\.a has a key of type int"),
        (Any, [NOON], r"value\[0\] is of type datetime, and would come back as str"),
        (Any, {"a": b"\xff"}, r"value\.a is of type bytes"),
        (Any, {"a": {"b"}}, r"value\.a is of type set"),
        (dict, {"a": [object()]}, r"value\.a\[0\] is of type object, which has no JSON form"),
        pytest.param(Any, cycle(), "value holds itself", id="cycle"),
        (None, 1, "value does not fit"),
    ],
)  # fmt: skip
def test_a_value_that_would_change_is_refused_by_its_path(annotation, value, message):
    with pytest.raises(ValueMismatch, match=message) as refused:
        Codec(annotation, "value").encode(value)
    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize(
    ("annotation", "text"),
    [
        (bool, '"false"'),
        (bool, "0"),
        (int, '"1"'),
        (int, "1.5"),
        (str, "1"),
        (datetime, "1700000000"),
        (bytes, '"not base64!"'),
        (bytes, "[1]"),
        (Point, '{"x": "1"}'),
        (Cat, '{"lives": "1"}'),
        (Literal["a"], '"b"'),
    ],
)
def test_decoding_is_strict(annotation, text):
    with pytest.raises(ValueMismatch, match="does not fit"):
        Codec(annotation, "value").decode(text.encode())


def test_a_model_with_a_before_validator_comes_back_and_stays_strict():
    codec = Codec(list[Preprocessed], "value")
    encoded = codec.encode([PREPROCESSED])
    assert codec.decode(encoded) == [PREPROCESSED]
    with pytest.raises(ValueMismatch, match=r"value\[0\]\.flag"):
        codec.decode(encoded.replace(b"false", b'"false"'))


def test_a_users_model_keeps_its_own_behaviour():
    Codec(File, "value")
    assert File(name="a", data=b"a").model_dump_json() == '{"name":"a","data":"a","tags":[]}'
    assert Cat.model_validate_json('{"lives": "1"}').lives == 1


def test_a_sequence_may_be_a_tuple():
    assert Codec(Sequence[bytes], "value").encode((b"\xff",)) == b'["/w=="]'


def test_a_time_that_would_lose_its_zones_clock_changes_is_refused():
    paris = ZoneInfo("Europe/Paris")
    eve = datetime(2030, 10, 26, 9, tzinfo=paris)
    with pytest.raises(ValueMismatch, match=r"value\[0\] has a time zone.*astimezone\(UTC\)"):
        Codec(list[datetime], "value").encode([eve])

    codec = Codec(tuple[datetime, ZoneInfo], "value")
    for fixed in UTC, ZoneInfo("UTC"), timezone(timedelta(hours=2)):
        instant, zone = codec.decode(codec.encode((eve.astimezone(fixed), paris)))
        assert (instant.astimezone(zone) + timedelta(days=1)).isoformat() == (
            "2030-10-27T09:00:00+01:00"
        )


def test_a_time_whose_zone_is_restored_keeps_its_instant_in_a_repeated_hour():
    paris = ZoneInfo("Europe/Paris")
    in_paris = pydantic.AfterValidator(lambda instant: instant.astimezone(paris))
    codec = Codec(Annotated[datetime, in_paris], "value")
    second = datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=paris)
    received = codec.decode(codec.encode(second))
    assert (received.timestamp(), received.tzinfo) == (second.timestamp(), paris)


def test_a_set_has_one_text_under_any_hash_seed():
    code = (
        "from stele.app.values.codec import Codec;"
        "print(Codec(set[frozenset[str] | str], 'x').encode({frozenset('abc'), *'defgh'}).decode())"
    )
    for seed in "12":
        printed = subprocess.check_output(
            [sys.executable, "-c", code], env={"PYTHONHASHSEED": seed}
        )
        assert json.loads(printed) == [*"defgh", ["a", "b", "c"]]


HASHABLE = [
    (int, st.integers()),
    (str, st.text()),
    (bytes, st.binary()),
    (bool, st.booleans()),
    (UUID, st.uuids()),
    (date, st.dates()),
    (Colour, st.sampled_from(Colour)),
]
LEAVES = [
    *HASHABLE,
    (float, st.floats(allow_nan=False, allow_infinity=False)),
    (Decimal, st.decimals(allow_nan=False, allow_infinity=False)),
    (datetime, st.datetimes(timezones=st.sampled_from([None, UTC]))),
    (time, st.times()),
    (timedelta, st.timedeltas(timedelta(days=-9999), timedelta(days=9999))),
    (File, st.builds(File, tags=st.sets(st.text()))),
    (set[Point], st.sets(st.builds(Point, st.integers(), st.none()))),
    *((set[kind], st.sets(values, max_size=4)) for kind, values in HASHABLE),
]


@st.composite
def containers(draw, inner):
    """An annotation that holds another, with a strategy for its values."""
    kind, values = draw(inner)
    key, keys = draw(st.sampled_from(HASHABLE))
    model = pydantic.create_model("Model", field=(kind, ...))
    record = dataclasses.make_dataclass("Record", [("field", kind)])
    choices = [
        (list[kind], st.lists(values, max_size=3)),
        (tuple[kind, int], st.tuples(values, st.integers())),
        (dict[key, kind], st.dictionaries(keys, values, max_size=3)),
        (kind | None, st.none() | values),
        (model, st.builds(model, field=values)),
        (record, st.builds(record, values)),
    ]
    return draw(st.sampled_from(choices))


@settings(max_examples=100)
@given(st.recursive(st.sampled_from(LEAVES), containers, max_leaves=3), st.booleans(), st.data())
def test_any_typed_value_comes_back_equal_and_encodes_the_same_again(typed, omit_unset, data):
    annotation, values = typed
    codec = Codec(annotation, "value", omit_unset=omit_unset)
    value = data.draw(values)
    encoded = codec.encode(value)
    received = codec.decode(encoded)
    assert (received, type(received)) == (value, type(value))
    assert codec.encode(received) == encoded


@settings(max_examples=150)
@given(
    st.recursive(
        st.one_of(st.none(), st.floats(), *(values for _, values in LEAVES)),
        lambda inner: (
            st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text() | st.integers(), inner)
        ),
        max_leaves=4,
    )
)
def test_any_value_with_no_annotation_comes_back_exactly_or_is_refused(value):
    try:
        encoded = Codec(Any, "value").encode(value)
    except ValueMismatch:
        return
    assert repr(json.loads(encoded)) == repr(value)
