"""Cron expressions, and the scheduler that fires their ticks."""
