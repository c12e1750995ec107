"""The scikit-learn estimators: they check arguments and data once, and hold no algorithm.

`machines` has `RBM` and its presets. The `networks` and the `topics` are built on those.
"""
