"""What is stored and how it may change: events, transitions and the names of keys."""
