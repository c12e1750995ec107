"""What a machine is, and what follows from it without training.

`units` holds each kind of layer, `machine` joins two by their weights, and the rest serve any
kinds of unit: `partition` takes log Z from `enumeration` or from `ais` (annealed importance
sampling), `scores` need none, and `imputation` fills in missing values.
"""
