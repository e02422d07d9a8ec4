"""The defaults of the settings that Redis enforces. Only a changed setting is stored."""

TREE_LIMIT = 1_000_000
DEPTH_LIMIT = 1000
REJECTED_LIMIT = 64 << 20
STREAM_LIMIT = 16 << 20

BY_NAME = {
    "tree_limit": TREE_LIMIT,
    "depth_limit": DEPTH_LIMIT,
    "rejected_limit": REJECTED_LIMIT,
    "stream_limit": STREAM_LIMIT,
}
