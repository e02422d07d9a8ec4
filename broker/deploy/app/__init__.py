"""Reads stele.app.ts, which declares an app's functions in code."""
