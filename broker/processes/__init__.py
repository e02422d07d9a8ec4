"""Runs of BPMN processes, and the messages and signals that reach them."""
