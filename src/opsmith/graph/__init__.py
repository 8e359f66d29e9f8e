"""Graphs: building them, compiling them into models, and packages of operators for them."""
