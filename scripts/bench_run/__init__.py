"""Stele's figures. A workload takes a client and a worker, and returns figures by their unit."""
