"""A distribution on whole numbers, given as a table of log-probabilities.

`distribution` has the public methods, and `table` looks up their answers by place in the table.
"""
