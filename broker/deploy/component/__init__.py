"""Prepares WebAssembly components, and builds Python modules into them."""
