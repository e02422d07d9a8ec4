"""What runs in the processes that a worker starts for its app."""
