"""Components that are too wide for exact inference.

`solver` takes one row at a time. Loopy belief `propagation` gives a first guess, which `setting`
keeps beside a flat `model`. `estimate` checks what `sampling` draws, and `search` finds modes.
"""
