"""Prepares JavaScript and TypeScript modules for a deployment."""
