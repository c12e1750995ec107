"""The best states of a wide model.

A minimum `cut` solves an attractive one. For others, `modes` has `annealing` find good states, and
an integer linear programme (`ilp`) bound and prove them.
"""
