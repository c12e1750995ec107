"""The exact solvers.

The `engine` runs a contraction tree or a `trellis`, and `conditioning` repeats it for each state of
a few variables. `tilted` solves one large count, `forest` trees of counts, and `cases` the rows of
a batch one by one. `constants` and `ancestral` solve the fixed and the barren variables.
"""
