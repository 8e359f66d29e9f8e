"""The nodes of a graph that are not plain calls: operators found by name, and constants."""

from .graph.graph import custom
from .graph.values import constant

__all__ = ["constant", "custom"]
