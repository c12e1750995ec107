"""Choosing a solver for each connected component, by what it would cost.

A plan is a list of `stages`. `whole` plans the easy components together, by one quick elimination
order. `hard` plans each other `component` alone: it tries `tilting` a large count, `pruning` barren
variables, and a search for a tree. `groups` decides which rows of a batch share a plan.
"""
