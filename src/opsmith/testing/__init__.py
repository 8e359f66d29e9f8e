"""Tools for testing your own operators."""

from .check import check_op

__all__ = ["check_op"]
