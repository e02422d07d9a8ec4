"""Times as people type them."""

import re
from datetime import datetime

from broker.admission import LATEST
from broker.rejection import Rejection
from broker.wording import quote

_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)", re.ASCII)


def parse_time(text: str) -> int:
    """Epoch milliseconds, from those or from RFC 3339."""
    try:
        if re.fullmatch(r"[0-9]{1,15}", text) and int(text) <= LATEST:
            return int(text)
        if _RFC_3339.fullmatch(text.upper()):
            return min(round(datetime.fromisoformat(text.upper()).timestamp() * 1000), LATEST)
    except (ValueError, OverflowError):
        pass
    raise Rejection(
        "invalid_request",
        f"The time {quote(text)} must be epoch milliseconds, or RFC 3339 with an offset, "
        "such as 2030-01-31T09:00:00Z.",
    )
