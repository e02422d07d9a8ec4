"""The deployed functions, and the settings that hold for the whole engine."""
