"""What the API, the web UI and webhooks share: access, routing, bodies and errors."""
