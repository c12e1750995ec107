"""What `cardinf.torch`, `cardinf.jax` and `cardinf.dask` share. It imports none of their libraries.

`base` has a distribution's checks and methods, which pack it into `operands` and ask for one of the
`queries` by name. `host` answers on NumPy arrays, and `tensor` in the library's own operations. The
derivatives are `formulas`, which ask for `covariances`; `edges` adds those at probabilities of 0
and 1. `graph` does the same for a factor graph.
"""
