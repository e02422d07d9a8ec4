"""The deployed functions and their code, and the settings that hold for the whole engine."""
