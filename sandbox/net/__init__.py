"""Outbound HTTP for guests, and the rules that limit it."""
