"""Reads and checks realm.ts."""
