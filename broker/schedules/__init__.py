"""Schedules: the commands that change them, and the scheduler that fires their ticks."""
