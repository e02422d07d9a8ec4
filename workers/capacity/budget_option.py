"""Reads a worker's memory budget from `--memory-budget` or STELE_MEMORY_BUDGET."""

import re
from collections.abc import Mapping

from stele_core.errors import SteleError
from stele_core.text import SIZE_UNITS, quote, size

BUDGET_VARIABLE = "STELE_MEMORY_BUDGET"
MIN_BUDGET = 128 << 20


def parse_budget(text: str, source: str) -> int:
    """Return the bytes in a size such as 2GiB. `source` names its option or variable."""
    scales = {unit.lower(): scale for unit, scale in SIZE_UNITS.items()}
    match = re.fullmatch(r"\s*([0-9]{1,15})\s*([a-z]+)\s*", text.lower())
    if match and (budget := int(match[1]) * scales.get(match[2], 0)) >= MIN_BUDGET:
        return budget
    raise SteleError(
        "invalid_setting",
        f"{source} cannot be {quote(text)}. Give a whole amount of at least "
        f"{size(MIN_BUDGET)}, such as 512MiB or 4GiB.",
    )


def configured_budget(variables: Mapping[str, str]) -> int | None:
    """Return the budget in bytes, or None if the environment sets none."""
    text = variables.get(BUDGET_VARIABLE)
    return parse_budget(text, BUDGET_VARIABLE) if text else None
