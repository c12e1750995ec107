"""The best states of a wide model.

A minimum `cut` settles an attractive one. For others, `modes` has `annealing` find good states, and
a `ilp` bound them.
"""
