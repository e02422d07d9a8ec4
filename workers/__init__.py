"""Takes work and runs it. Start one with `python -m workers`."""
