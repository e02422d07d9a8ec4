"""A workflow's calls, held against its history. No I/O and no guest."""
