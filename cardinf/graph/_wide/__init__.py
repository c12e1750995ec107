"""Components that are too wide for exact inference.

`solver` hands each row on as a flat `model`. `propagation` is quick and unchecked, and gives the
others their first guess. `estimate` checks what `sampling` draws, and `search` finds modes.
"""
