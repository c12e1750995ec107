"""What both packages need from the machine. Only this package imports numba.

`compiler` has the decorators, and `simd` the one vector type. On tested versions of numba,
`internals` and `cache` make compiling quicker and keep its results. `threads` is the one pool,
`memory` allocates, `limits` says how much of both the process may use, and `floats` keeps NumPy's
error settings out of our arithmetic. `waiting` and `progress` report on long work.
"""
