"""The Redis server: connecting, checking, migrating, and reading its streams."""
