"""Monte Carlo answers that are returned only if independent runs agree.

The `methods` take turns in a `race`, until the runs of one of them pass the `check`.
"""
