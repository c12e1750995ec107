"""Changing the weights. Nothing here asks which model it serves.

`cd` is the one loop of contrastive divergence, with its `penalties`, `masks`, `schedules` and the
`mixing` of persistent chains; `start` sets its first weights, and `automatic` says what each "auto"
means. `finetune` trains a `network` of layers on labels, with one of the `optimizers`. Both use
`stopping` to end early, and `diagnostics` to warn of failure.
"""
