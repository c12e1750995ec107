"""A factor graph's queries as differentiable functions of arrays, for torch and JAX.

A `call` separates the arrays that may be traced from the constants. `answers` gives the value and
the gradients on NumPy arrays; that of the marginals comes from `covariance`.
"""
