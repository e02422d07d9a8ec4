"""Compiles BPMN files into the graphs that the sandbox interprets."""
