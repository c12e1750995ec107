"""What both packages need from the machine. Only this package imports numba.

`compiler` has the decorators, and `simd` the one vector type. At each call, `dispatch` chooses
between the `interpreter` and machine code from `codegen`. `threads` is the one pool, `memory`
allocates, and `limits` says how much of both the process may use. `forks` and `lazy` keep a fork
from inheriting a held lock. `floats` overrides NumPy's error settings, and `float_mode` the
processor's handling of subnormal numbers. `progress` has the progress bar.
"""
