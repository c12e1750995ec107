"""What the routes share, and the queries that need none of them.

`rows` is how kernels see a batch, `route` is what a route provides, and `strands` lays rows across
the lanes. `log_partition` is the form in which log Z is reported. `mode` is max-product by sorting,
and `weights` scales a row by its mode. `weighted_sum` adds weighted units up, `count_pmf` gives the
whole distribution of the count, `log_marginals` the logs of the marginals, and `completion` a draw
from tilted units.
"""
