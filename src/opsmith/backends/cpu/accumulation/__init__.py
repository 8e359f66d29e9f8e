"""Accumulations on a CPU, which need no atomics, and whose bits do not depend on the threads."""
