"""What passes between the engine and the kernels.

`rows` is how kernels see a batch, and `route` is what a route provides.
"""
