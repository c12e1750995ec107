"""Two ways to draw states of a wide model.

`particles` builds them one variable at a time, guided by `minibuckets` and by `lookahead` on the
counts. `chains` changes whole states by local `moves`, from `starts` that `repair` makes allowed.
Both centre the counts by their `tilts`.
"""
