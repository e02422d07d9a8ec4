"""Units of time and the range of times that Stele accepts, all in milliseconds.

Guests cannot import this, so the JavaScript and Python runtimes each have a table of their own.
"""

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

# Each unit's name, its symbol and its length, from the shortest to the longest.
_TABLE = (
    ("milliseconds", "ms", 1),
    ("seconds", "s", SECOND),
    ("minutes", "min", MINUTE),
    ("hours", "h", HOUR),
    ("days", "d", DAY),
)
UNITS = {name: length for name, _, length in _TABLE}
SYMBOLS = {symbol: length for _, symbol, length in _TABLE}

# The longest timeout, lock or wait. A deadline this far off still fits the 14 digits of a number
# that Redis's Lua writes exactly.
MAX_DURATION = 1000 * 365 * DAY
MAX_DURATION_TEXT = "1,000 years"

# Times count from the Unix epoch.
EARLIEST = -62_135_596_800_000  # the start of the year 1
LATEST = 253_402_300_799_999  # the end of the year 9999
# This is in 1973 as milliseconds and in 5138 as seconds, so a smaller number is likely seconds.
SMALLEST_EPOCH_MS = 10**11
