"""What every WebAssembly guest runs on: fibers, threads, memory and the compiler's cache."""
