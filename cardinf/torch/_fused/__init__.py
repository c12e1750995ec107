"""Triton kernels for bounds: the method of the tensor route, with one launch for each query.

A program takes a few rows, and reads them a chunk at a time, so it keeps no array in memory. Its
tiles have three axes: rows, tilts, and units or frequencies. `route` decides when they are used; it
and `job` alone import without Triton.
"""
