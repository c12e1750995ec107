"""The flips route: counting the few units that leave their likelier state.

It applies under bounds and concave tables, when the tilted count has a small variance. Each unit
then has odds o ≤ 1 of flipping, up from off or down from on, and only a few dozen flips can matter,
however many units are on. Their weights are sums of positive products, so even a tiny one is
right to its last digits. With M(e) the weight of all states once their counts are lowered by e,
dividing a unit's factor out (deconvolution) leaves one polynomial for each direction:

    P(a unit flips up) = o·(M(-1) - o·M(-2) + o²·M(-3) - ...) / M(0).

The terms fall away from the likeliest count, so the signs cost little accuracy. Passes over the
units are in the precision of the logits, and the counts are combined in float64.

`shifts` finds the tilts, `counting` gives the law P of the count, `weighing` gives M, `division`
applies it to the units, and `queries` joins them.
"""
