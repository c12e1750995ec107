"""Monte Carlo answers that are returned only if independent runs agree.

`importance` sampling and Markov chains (`tempering`, from `initial` states that lie far apart) take
turns in a `race`, until the `tallies` of one pass the `check`.
"""
