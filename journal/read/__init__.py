"""Queries of the journal. None of them writes."""
