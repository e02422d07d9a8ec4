"""Encodes and decodes the values of an app's functions by their annotations."""
