"""Tools for testing and timing your own operators."""

from ..runtime.timing import Timing, benchmark
from .check import check_op

__all__ = ["Timing", "benchmark", "check_op"]
