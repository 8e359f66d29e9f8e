"""Recognises contractions: matrix products, convolutions, distances and their kin.

A contraction is a nest whose parallel axes fall into batch, rows and columns, around a reduction
whose every operand is the same for all rows or for all columns. It is found from what the loops
read, and not from their spelling. A back end then gives it packed operands and register tiles.
"""
