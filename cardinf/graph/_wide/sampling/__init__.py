"""Two ways to draw states of a wide model. Both centre the counts by their `tilts`.

`particles` is sequential Monte Carlo, with a proposal from `minibuckets` and a `lookahead` on the
counts. `chains` is parallel tempering, in `rounds` of Gibbs `moves` and a `worm`. `sites` relaxes
their hard constraints at tuned `prices`, and `repair` finds them allowed `starts`.
"""
