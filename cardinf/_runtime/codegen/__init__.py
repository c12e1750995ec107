"""Making machine code with numba, quickly and only once.

`pipeline` and `resolution` trim the compiler's work, and `linking` compiles a large function once
for all its callers. `cache` keeps the result, under a name from `fingerprints`. `waiting` tells the
user. In `linking`, a *unit* is a compilation unit.
"""
