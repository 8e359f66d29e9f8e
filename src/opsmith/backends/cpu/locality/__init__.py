"""Passes that use data again while it is in the cache, where the source goes over it repeatedly.

`neighbours` and `rows` merge loops that follow one another, and `columns` takes a reduction down
the columns into such a loop. `bands` and `pivots` run several steps of a loop on some of the rows.
"""
