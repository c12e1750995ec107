"""The Fourier route: sums and samples in linear time, for any potential and nearly any row.

Adding λ to every logit and taking λ·c from f(c) changes nothing. Under such a tilt, independent
units with p = sigmoid(x + λ) put their count in a short *window*, where its law is the inverse DFT
of the characteristic function Φ(t) = Π(1 - p + p·e^{it}). As |Φ(t)| ≤ exp(-s²(1 - cos t)) for a
count of variance s², a few dozen frequencies suffice however many units there are. Weighting the
window's counts by the tilted f makes the model a mixture, with complex weights, of one independent
model for each frequency. Bounds and concave tables need one window, and other tables a few. Each
estimates its own error, and a row whose error is too large is left unsolved.

`window` and `cover` find the windows, and `leave_one_out` and `chebyshev` give their effect on each
unit, which `mixture` adds up. `queries`, `gradients` and `sampling` are the entry points, and
`workspace` is their memory.
"""
