"""The compiled algorithms. They take clean, contiguous arrays, and fill outputs.

`lockstep`, `flips`, `series`, `rejection`, `fourier` and `selection` are routes: each answers some
queries for some rows, and says which rows it solved. `chain` is the fallback, which solves any.
`row` serves callers that are compiled themselves. `common` is the routes' contract with the engine.
They share `polynomials`, `scores`, `tilting`, `numerics`, and `strands`, which packs rows for SIMD.
"""
