"""One wide count on a thin component, without an axis for its partial sums.

Leave the count c out, and add λ·c to log p instead. Contraction then gives K(λ), the log Z of that
*tilted* model, and its law p_λ(c). For any λ,

    Z = Σ_c exp(f(c) - λc + K(λ)) · p_λ(c),

and `cover` chooses λ so that the terms that matter lie in the bulk of p_λ. A potential with several
peaks is split into pieces, with a tilt each.

`tilt` gives every term of the program's `circuit` its share of its cell. From those shares,
`inversion` gets Z and the beliefs as sums over a few frequencies, in linear time; `bounds` proves
that the others do not matter. Draws and the mode come from `bands` of the likely partial sums.

Where the count's law is too rough for a few frequencies, as on a sticky or left-to-right chain,
the bands of a balanced tree give Z and the beliefs too. Each answer is checked against its error.
"""
