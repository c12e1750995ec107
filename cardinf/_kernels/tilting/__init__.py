"""Exponential tilting: adding a *shift* λ to all logits, so that the likely counts are allowed.

`summary` guesses the shift from a row's moments, `search` improves it, and `units` applies it.
`sampling` draws from tilted units.
"""
