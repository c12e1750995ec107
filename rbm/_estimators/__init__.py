"""The scikit-learn estimators: they check arguments and data once, and hold no algorithm.

`rbm` is the machine's arguments and `fit`, over its `queries` and its `learner`, which holds the
state and runs the epochs. `presets` has the papers' choices of arguments, and `settings` turns
those into a trainer. `dbn` and `classifier` are the networks. They share `stack`, and use their
machines only through `layer`.
"""
