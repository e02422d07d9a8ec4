"""Starting, answering, cancelling and retrying executions, and judging how they end."""
