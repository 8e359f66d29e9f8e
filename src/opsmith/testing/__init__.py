"""Tools for testing and timing your own operators."""

from .check import check_op
from .timing import Timing, benchmark

__all__ = ["Timing", "benchmark", "check_op"]
