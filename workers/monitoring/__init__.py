"""The /metrics and /healthz endpoints, and the HTTP port that serves them."""
