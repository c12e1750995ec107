"""Arithmetic that knows nothing of counts.

`arrays` copies by whole vectors, and `vector_math` has exp, log and the like on them. `compensated`
has double-double sums, `extended` has floats with an unbounded exponent, and `random` is a
counter-based generator.
"""
