"""Runs a guest under limits. Knows nothing of Redis or of what the guest's requests mean."""
