"""The journal's records as the CLI, the API and the web UI show them."""
