"""Data as a source of rows, read in pieces: arrays, sparse matrices and Dask arrays.

`rows` also gives an upper layer the output of those below it, without ever storing that.
`tables` turns columns of any kind into units and back, and `scaling` changes the features' scale.
"""
