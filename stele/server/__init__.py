"""The HTTP server: the REST API, external tasks, webhooks and the web UI."""
