"""What may run, and when: manifests, types, the catalog, admission and dispatch."""
