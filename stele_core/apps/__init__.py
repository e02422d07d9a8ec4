"""What a worker and the processes of a Python app share."""
