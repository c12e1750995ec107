"""Deep belief networks.

`dbn` and `classifier` share `stack`, which trains the layers greedily. The classifier reads its
`labels`, and takes from `automatic` what each "auto" means.
"""
