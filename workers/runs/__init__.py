"""One lease, from the moment it is taken until it is settled, handed back or lost."""
