"""Exact answers.

The `engine` runs a planned tree. `conditioning` adds up its answers for each state of a few
variables, `tilted` spares a large count its axis, and `forest` solves trees of counts. The others
solve what is fixed, barren or listed state by state.
"""
