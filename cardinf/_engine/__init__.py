"""From checked rows to the kernels that answer them.

`routes` is the one table of routes. `engine` follows it for a `batch` from Python, and hands what
is left to `chain_runner`; `row` follows it for one row from compiled code. `calibration`,
`divergence`, `finite_difference` and `log_marginals` are queries that are built from other queries.
"""
