"""The basics that every package may import: ids, errors, logs, time units and Redis connections."""
