"""Stands between componentize-py and the module that an author wrote. Runs in the guest."""
