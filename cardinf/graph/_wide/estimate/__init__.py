"""Monte Carlo answers that are returned only if independent runs agree.

`importance` and `tempering` take turns in a `race`, until the `tallies` of one pass the `check`.
"""
