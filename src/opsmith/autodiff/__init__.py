"""Derivatives and batches of operators, as transformations of traced code.

`outline` traces an operator apart, as a `Function` of tensors. `forward`, `reversal` and `batching`
make other code of that, which `outline` splices into the program that is being traced.
"""
