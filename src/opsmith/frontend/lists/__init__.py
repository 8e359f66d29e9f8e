"""Lists that the function changes.

A list stays Python's own while every change certainly happens. If one is in a loop or a branch, the
function is traced again, and the list is a `RunTimeList` from where it is made.
"""
