"""The REST API, including the protocol of external tasks."""
