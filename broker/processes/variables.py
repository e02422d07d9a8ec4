"""The reserved variables that the interpreter takes out of a run's first ones."""

START = "__start__"  # names the start event at which the run begins
BUSINESS_KEY = "__business_key__"
