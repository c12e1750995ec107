"""Tilting: shifting all logits by λ so that independent units reach the counts that matter.

`census` guesses the shift from a row's moments, `search` improves it, and `units` applies it.
`completion` draws from tilted units.
"""
