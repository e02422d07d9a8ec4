"""The chaos test: a fleet of processes under seeded faults, and a checker of what it did.

The checker shares no code with the engine, not even the grammar of ids, so that one mistake cannot
be in both.
"""
