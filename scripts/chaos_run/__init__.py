"""A fleet under seeded faults, and a checker that shares no code with the engine."""
