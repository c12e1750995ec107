"""The topic `model`, with the `training` of its machine and its `seed_words`."""
