"""Messages to running workflows."""
