"""The two papers' experiments. Private: the way in is ``python -m rbm reproduce``."""
