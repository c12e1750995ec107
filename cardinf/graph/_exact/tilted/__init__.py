"""One large count on a thin component, by exponential tilting and Fourier inversion.

Leave the count c out, and add λ·c to log p instead. Contraction then gives K(λ), the log Z of that
*tilted* model, and its law p_λ(c). For any *shift* λ,

    Z = Σ_c exp(f(c) - λc + K(λ)) · p_λ(c),

and `cover` chooses the saddle point, at which the terms that matter lie in the bulk of p_λ. A
potential with several peaks is split into *pieces*, ranges of totals with a tilt each.

`tilt` evaluates the contraction's `circuit` under λ. `inversion` gets Z and the beliefs from a few
frequencies of the characteristic function (`spectrum`), in linear time, and `bounds` proves that
the others do not matter. Draws and the mode come from `bands` of the likely partial sums, and so
does Z where p_λ is too rough, as on a sticky chain. Each answer is checked against an error bound.
"""
