"""The buckets in which Lua counts how long executions took, and from which Python reads."""

from stele_core.durations import DAY, HOUR, MINUTE, SECOND

# The upper bound of each. A last bucket takes whatever is longer.
BOUNDS_MS = (5, 25, 100, 500, 1000, 5 * SECOND, 30 * SECOND, 2 * MINUTE, 10 * MINUTE, HOUR, DAY)
