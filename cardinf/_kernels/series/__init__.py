"""The series route: one Fourier window, with power series in place of its sums over the units.

It applies under bounds, when the tilted count has a variance s² of 13 or more (9 in float32). With
u = 4p(1 - p), y = 2p - 1, z = sin²(t/2) and κ = cot(t/2), a unit's complex marginal at frequency
t is

    r = p + ½ Σ_d (u·z)^d (y + iκ),

and log Φ(t) is i times the integral of Σ r. So the window follows from a few moments of the units,
and what it does to each unit is a short series. Both converge fast, because only frequencies with
z below about 1/s² carry weight. A row is solved if a bound on the terms left out is small enough.

`moments` passes over the units, `spectrum` over the frequencies, and `queries` joins them.
"""
