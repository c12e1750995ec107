"""Compiled code. Kernels take clean, contiguous arrays, fill outputs and never allocate."""
