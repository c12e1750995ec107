"""Two ways to draw states of a wide model. Both centre the counts by their `tilts`.

`particles` builds states one variable at a time, guided by `minibuckets` and by `lookahead` on the
counts. `chains` changes whole states by Gibbs `moves` and a `worm` over their `sites`, from
`starts` that `repair` makes allowed.
"""
