"""The law of a weighted sum of independent trials.

The trials of one weight form a *class*, whose count has a law that `Cardinality` gives. `free` adds
up the classes, and `conditioned` does so under a potential on the number of successes.
"""
