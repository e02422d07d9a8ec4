"""Cron expressions, which the engine and Python apps check alike."""
