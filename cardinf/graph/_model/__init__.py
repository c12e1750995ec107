"""What a graph holds, and how kernels see it.

`layout` flattens the `blocks` into `arrays`, `problem` adds one query's evidence and parameters,
and solvers write what they find into `beliefs`.
"""
