"""What a machine is, and what follows from it without training.

`units` holds each kind of layer, `machine` joins two by their weights, and the rest serve any kinds
of unit. `enumeration` is exact for a small layer. Otherwise `tempering` carries chains between the
modes, for `annealing`'s log Z and samples and for the `conditional_chains` of `imputation`.
`partition` chooses the way to log Z, and `scores` need none.
"""
