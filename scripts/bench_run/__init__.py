"""The benchmark. Each workload takes a client and a worker, and returns its figures by unit."""
