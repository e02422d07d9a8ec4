"""The buckets in which Lua counts how long executions took, and from which Python reads."""

# The upper bound of each. A last bucket takes whatever is longer.
BOUNDS_MS = (5, 25, 100, 500, 1000, 5000, 30_000, 120_000, 600_000, 3_600_000, 86_400_000)
