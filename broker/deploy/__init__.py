"""Turns an app's files into a published deployment."""
