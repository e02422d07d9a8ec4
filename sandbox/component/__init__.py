"""WebAssembly components, as guests."""
