"""Operators as callable objects: their arguments, their tensors and their results."""
