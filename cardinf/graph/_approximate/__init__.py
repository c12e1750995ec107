"""Components too wide for exact inference.

`propagation` gives marginals and log Z, `mode` a good state, and `mcmc` draws. The last two start
from an allowed state that `search` finds, and change one variable at a time through `counters`.
"""
