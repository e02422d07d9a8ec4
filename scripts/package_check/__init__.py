"""Checks well-known npm packages in the sandbox against Node."""
