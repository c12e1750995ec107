"""Inference in the operations of torch or JAX, on the input's device; docs/method.md explains it.

No shape and no branch depends on a value, so nothing waits for the device and all of it can be
traced. A number that belongs to a row keeps a last axis of length 1.
"""
