"""Choosing a solver for each connected component, by what it would cost.

`whole` settles all the easy components together. Each of the others is a `component` of its own,
for which `hard` tries `tilting`, `pruning` and a search. What they choose is a list of `stages`.
"""
