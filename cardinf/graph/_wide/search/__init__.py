"""The best states of a wide model: `annealing` finds good ones, and a `programme` bounds them."""
