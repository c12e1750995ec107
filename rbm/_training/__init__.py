"""Changing the weights. Nothing here asks which model it serves.

`cd` is the one loop of contrastive divergence, with its `penalties`, `masks` and `schedules`;
`automatic` chooses its start and its step. `finetune` trains a `network` of layers on labels, with
one of the `optimizers`. Both use `stopping` to hold rows out, and `diagnostics` to warn of failure.
"""
