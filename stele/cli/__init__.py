"""The `stele` command."""
