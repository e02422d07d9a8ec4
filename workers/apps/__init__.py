"""The Python apps that a worker serves, and which code runs each of their executions."""
