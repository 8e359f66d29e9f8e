"""Runs an operator as Python, under `pdb` and `print`, with the types that it has compiled."""
