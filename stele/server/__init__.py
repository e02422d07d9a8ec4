"""The HTTP doors: the REST API, external tasks and webhooks."""
