"""A distribution on whole numbers, given as a table of log-probabilities.

`distribution` has the public methods, `table` computes them on the table's indices, and `logs`
has the arithmetic.
"""
