"""Merges the loops that write a tensor with those that read it, to keep its values in registers.

Both ways of merging take two bodies, the second of which runs after the first. They must be in the
active pool, with their calls inlined and their indices not yet flattened. They use those bodies up,
and give one that does the work of both, or raise `Unfusable`.
"""
