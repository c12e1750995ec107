"""Planning a contraction, as plain data.

A `network` lists the tables to be multiplied. `orders` and `min_fill` find elimination orders,
`tree` turns one into a tree of pairwise contractions, and `annealing` improves that. `shapes` gives
the axes and the cost of each step, and `search` keeps the cheapest tree that fits in `memory`.
Where few states can be reached, a `trellis` lists them instead.
"""
