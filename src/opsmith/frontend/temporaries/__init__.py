"""Removes the temporaries of array expressions, and finds room for those that must stay.

The program is right before this runs: each operation fills a temporary of its own.

    foreach i: store t[i], x[i] * 2
    foreach i: store y[i], t[i] + 1     ->      foreach i: store y[i], x[i] * 2 + 1
"""
