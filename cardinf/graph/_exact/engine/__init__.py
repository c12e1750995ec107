"""Running a contraction tree: variable elimination, with the products taken two at a time.

A tree becomes a `program` of loops over its `leaves`, and a `schedule` gives each table its memory.
`cells` holds the tables in one of the `semirings`. The `passes` collect and distribute, with
`matrices` for the large steps, and `trace` backtracks to states. `contraction` is the solver.
"""
