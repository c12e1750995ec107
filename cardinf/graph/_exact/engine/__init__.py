"""Running a tree of contractions.

A tree becomes a `program` over `leaves`, with a `schedule`. `cells` holds its tables in one of the
`semirings`. The `passes` collect and distribute them, with `matrices` for the large steps, and
`trace` follows them back to states. `contraction` answers queries that way.
"""
