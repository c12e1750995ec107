"""What both packages need from the machine. Only this package imports numba.

`compiler` has the decorators, and `simd` the one vector type. At each call, `dispatch` chooses
between the `cache`, the `interpreter` and numba. `pipeline`, `resolution` and `linking` make
compiling quicker, and `fingerprints` say when it is needed again. `threads` is the one pool,
`memory` allocates, `limits` says how much of both the process may use, and `floats` keeps NumPy's
error settings out of our arithmetic. `float_mode` rounds tiny results. `waiting` and `progress`
report on long work.
"""
