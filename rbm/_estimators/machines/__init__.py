"""One Boltzmann machine as an estimator.

`rbm` has the arguments and `fit`. It inherits the `queries`, and from `learner` the state and the
loop over epochs. `presets` has the papers' choices of arguments, and `settings` turns arguments
into a trainer. Other estimators use a machine only through `layer`.
"""
