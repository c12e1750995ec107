"""Logistic regression given the number of cases in each stratum.

That removes the strata's intercepts, and who the cases are follows
``Cardinality(X @ beta, exactly(cases))``. So the score comes from the marginals, and the
information from their gradient, in time linear in a stratum's size however many cases it has.

`inputs` makes clean rows of the arguments, through `columns`, `missing` and `design`. `model` drops
collinear columns, and `maximum` fits the rest by `newton`, on the blocks of `strata`. `result`
answers from that, through `ratio`, `prediction` and `report`.
"""
