"""Runs WebAssembly components as guests."""
