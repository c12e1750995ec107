"""The rejection route: draws under bounds from the tilt alone, with no law of the count."""
