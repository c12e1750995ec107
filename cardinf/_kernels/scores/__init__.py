"""Log weights of states, kept as differences so that large ones cancel exactly.

`log_partition` is the form in which log Z is reported. `mode` is max-product by sorting, `weights`
scales a row by its mode, and `log_marginals` adds the messages to the logits.
"""
