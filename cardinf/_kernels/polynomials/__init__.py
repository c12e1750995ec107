"""Products of generating polynomials, in extended numbers.

`count_pmf` gives the whole distribution of the count, `weighted_sum` that of weighted units, and
`joint_sum` that of weighted units under a potential on their count.
"""
