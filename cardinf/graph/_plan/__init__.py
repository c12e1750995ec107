"""Planning an exact answer, as plain data.

A `network` lists the tables to be multiplied. `orders` and `min_fill` order its variables, `tree`
turns an order into a tree of pairwise contractions, and `annealing` improves that. `shapes` gives
the axes and the cost of each step, and `search` keeps the cheapest tree that fits in `memory`.
Where few states can be reached, a `trellis` lists them instead.
"""
