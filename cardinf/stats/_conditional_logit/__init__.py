"""Logistic regression given the number of cases in each stratum.

That removes the strata's intercepts, and who the cases are follows
``Cardinality(X @ beta, exactly(cases))``. So the score comes from the marginals, and the
information from their gradient, in time linear in a stratum's size however many cases it has.

`fit` is the public function. It has `data` check the arguments and `estimation` maximise the
likelihood, and returns a `result`, which gets its tests from `inference` and prints by `report`.
"""
