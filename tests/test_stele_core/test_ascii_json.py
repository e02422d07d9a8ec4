"""The JSON of logs and generated files is what the standard library would write."""

import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stele_core import ascii_json

SCALARS = st.none() | st.booleans() | st.integers(-(2**70), 2**70) | st.text(st.characters())
VALUES = st.recursive(
    SCALARS, lambda it: st.lists(it) | st.dictionaries(st.text(), it), max_leaves=8
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(VALUES)
def test_any_value_is_written_as_the_standard_library_writes_it(value):
    assert ascii_json.dumps(value) == json.dumps(value, separators=(",", ":"))
    assert ascii_json.dumps(value, sort_keys=True, indent=True) == json.dumps(
        value, sort_keys=True, indent=2
    )


@pytest.mark.parametrize("value", [2**64, -(2**63) - 1, '\ud800"\n', "\x7f\x9b\u2028\U0001f600"])
def test_what_orjson_refuses_or_leaves_raw_stays_exact_and_printable(value):
    assert ascii_json.dumps([value]) == json.dumps([value])


def test_a_log_line_holds_any_value():
    code = (
        "from stele_core.logs import *; configure_logging();"
        "log.info('caf\\xe9 \\udc80', big=2**70, raw=b'x', pair=(1, 2))"
    )
    line = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    entry = json.loads(line)
    assert line.isascii()
    assert (entry["event"], entry["big"]) == ("caf\xe9 \udc80", 2**70)
    assert (entry["raw"], entry["pair"]) == ("b'x'", [1, 2])
