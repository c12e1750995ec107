"""What the torch, JAX and Dask distributions share. They hold no inference of their own.

`base` has their checks and methods, which pack a distribution into `operands` and ask for one of
the `queries` by name. Their derivatives are `formulas`, which ask for `covariances`. `host` answers
on NumPy arrays, and `torch_ops` and `jax_ops` wrap that as one operator with derivatives. `graphs`,
`torch_graph` and `jax_graph` do the same for the log Z of a factor graph.
"""
