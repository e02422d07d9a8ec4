"""The basics that every package may import: ids, errors, logs, text and the way to Redis."""
