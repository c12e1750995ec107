"""The lockstep route: the chain's recursion in plain floats, for 16 strands of units at once.

It applies to rows of up to 64 units, and to rows of up to 131,072 with at most 16 on. A strand is a
whole short row or a part of a longer one, and takes one lane of a vector. Odds and weights are
scaled to at most 1 and only multiplied and added, so errors stay relative, and a sum that is far
from underflow is exact. Other rows are left unsolved.

`tiles` scales the rows, and `passes` has the recursions. `queries` and `sampling` are the solvers,
which work in the precision of their scratch. `counts` gives the count's law, with limits of its
own.
"""
