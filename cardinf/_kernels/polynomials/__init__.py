"""Products of generating polynomials, in extended numbers.

`count_pmf` gives the whole distribution of the count, and `weighted_sum` that of weighted units.
"""
