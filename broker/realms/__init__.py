"""Handlers that need approval, and the JSON Schemas of their values."""
