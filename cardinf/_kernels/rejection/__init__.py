"""The rejection route: rejection sampling from the tilted units, under bounds."""
