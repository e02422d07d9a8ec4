"""The host's one table of time units."""

import ast
from datetime import UTC, datetime, timedelta

from stele_core import durations
from tests.support.sources import files_with


def test_the_units_and_the_range_agree_with_the_standard_library():
    for unit, ms in durations.UNITS.items():
        assert timedelta(**{unit: 1}) == timedelta(milliseconds=ms)
    epoch, one_ms = datetime.fromtimestamp(0, UTC), timedelta(milliseconds=1)
    assert (datetime.min.replace(tzinfo=UTC) - epoch) // one_ms == durations.EARLIEST
    assert (datetime.max.replace(tzinfo=UTC) - epoch) // one_ms == durations.LATEST


def test_no_other_module_spells_out_a_unit_or_the_latest_time():
    numbers = durations.HOUR, durations.DAY, durations.LATEST
    found = files_with(lambda node: isinstance(node, ast.Constant) and node.value in numbers)
    assert found == {"stele_core/durations.py"}
