"""Makes accumulations safe, where several iterations of a foreach may update one element.

`reductions` and `widening` serve every target. A CPU then gives tasks tables of their own, or their
own shares of the tensor. `leftovers` makes what remains atomic, or else runs it in order.
"""
