"""Finding a key that one JSON object has twice."""

import msgspec
import pytest

from broker.types.values import repeated_key


@pytest.mark.parametrize(
    ("text", "key"),
    [
        (r'{"a": 1, "a" : 2}', "a"),
        (r'{"a": 1, "\u0061": 2}', "a"),
        (r'{"a": 1, "a": [{"b": 1, "c": 1, "c": 2, "b": 2}]}', "b"),
        (r'{"": "}", "x": "\\", "": "{"}', ""),
        (r'{"a": {"a": "\u003a"}, "b": [{"a": 1}, {"a": "a"}]}', None),
        (r'{"a": "\"a\": {\u003c", "b": ":"}', None),
    ],
)
def test_only_a_key_twice_in_the_same_object_counts(text, key):
    assert repeated_key(text.encode(), msgspec.json.decode(text)) == key
