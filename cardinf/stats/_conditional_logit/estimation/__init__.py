"""The estimates and their covariance.

`model` drops the columns that `identification` finds collinear. `maximum` fits the rest by
`newton`, on the blocks of `strata`, or takes the limit where there is `separation`.
"""
