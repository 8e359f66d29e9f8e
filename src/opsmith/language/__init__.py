"""The names that kernels use. Each is written once, for the compiler and the interpreter."""
