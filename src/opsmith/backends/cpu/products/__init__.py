"""Gives each contraction the form of a fast matrix product: packed operands, and register tiles.

foreach i, j:                       if the sizes suit it:
    s = sum(k: a[i, k] * b[k, j])       foreach block of the result:
    y[i, j] = f(s)              ->          for stretch of k:
                                                pack b into panels, which stay in the L2 cache
                                                for strip of rows, which stays in the L1 cache:
                                                    for tile: add the stretch in registers
                                                    after the last stretch: y[i, j] = f(s)
                                    else: as before
"""
