"""Hypothesis strategies for rows and potentials, and seeded families of long rows."""

import numpy as np
from hypothesis import strategies as st
from scipy.special import gammaln

import cardinf as ci

MASKS = [-1e4, -1e9, -1e30, float(np.finfo(np.float32).min)]

dtypes = st.sampled_from([np.float64, np.float32])
methods = st.sampled_from(["auto", "chain"])

_ties = st.sampled_from([0.0, 1.0, -1.0, 0.5, 20.0, -20.0, 1e3, -1e3])
_mild = st.floats(-5, 5, allow_subnormal=False, width=32)
_large = st.floats(-1e3, 1e3).map(lambda value: round(value, 9))
_fixed = st.sampled_from([np.inf, -np.inf])
_huge = st.sampled_from([1e17, -1e17, 1e30, *MASKS])


def _vectors(size, *mixes):
    elements = st.sampled_from([st.one_of(*mix) for mix in mixes])
    return elements.flatmap(lambda one: st.lists(one, min_size=size, max_size=size)).map(np.array)


def logits(n, *, huge=False):
    mixes = [[_mild], [_ties], [_large], [_mild, _ties, _large, _fixed], [_mild, _fixed]]
    return _vectors(n, *([[_huge], [_mild, _huge], [_mild, _huge, _fixed]] if huge else mixes))


def bounds(n):
    counts = st.integers(-1, n + 1)
    return st.one_of(
        counts.map(ci.at_most),
        counts.map(ci.exactly),
        counts.map(ci.at_least),
        st.tuples(counts, counts).map(lambda ends: ci.between(*sorted(ends))),
    )


def tables(n):
    hole = st.just(-np.inf)
    rough = _vectors(n + 1, [_mild], [_large], [_mild, hole], [_ties, hole], [_mild, _large, hole])
    slopes = _vectors(n + 1, [_mild], [_ties.map(lambda value: value / 10)])
    return st.one_of(rough, slopes.map(lambda slope: np.cumsum(-np.sort(-slope))))


@st.composite
def rows(draw, n=None):
    """Logits of either precision with a potential of any kind; the row may be infeasible."""
    n = draw(st.integers(0, 7)) if n is None else n
    if draw(st.integers(0, 4)) == 4:
        return draw(logits(n, huge=True)).astype(draw(dtypes)), draw(bounds(n))
    return draw(logits(n)).astype(draw(dtypes)), draw(st.one_of(tables(n), bounds(n), st.none()))


LOGIT_FAMILIES = {
    "normal": lambda r, n: r.normal(0, 2, n),
    "narrow": lambda r, n: r.normal(r.normal(0, 3), 0.1, n),
    "wide": lambda r, n: r.normal(0, 30, n),
    "equal": lambda r, n: np.full(n, r.normal(0, 3)),
    "offset": lambda r, n: r.normal(r.choice([-990, 990]), 2, n),
    "tied": lambda r, n: r.choice(r.normal(0, 5, 3), n),
    "gapped": lambda r, n: r.normal(r.choice([-1, 1], n) * r.choice([5, 20, 60, 900]), 1),
    "heavy": lambda r, n: r.standard_cauchy(n).clip(-1e3, 1e3),
    "spread": lambda r, n: r.uniform(-1e3, 1e3, n),
    "masked": lambda r, n: np.where(r.random(n) < 0.2, r.choice(MASKS), r.normal(0, 2, n)),
    "fixed": lambda r, n: np.where(
        r.random(n) < 0.1, r.choice([-np.inf, np.inf], n), r.normal(0, 2, n)
    ),
}


def _allow(is_allowed):
    return np.where(is_allowed, 0.0, -np.inf)


# Each takes a generator, the counts and one count that the logits can reach.
POTENTIAL_FAMILIES = {
    "none": lambda r, c, k: None,
    "at_most": lambda r, c, k: ci.at_most(k),
    "at_least": lambda r, c, k: ci.at_least(k),
    "exactly": lambda r, c, k: ci.exactly(k),
    "between": lambda r, c, k: ci.between(k - r.integers(9), k + r.integers(9)),
    "quadratic": lambda r, c, k: -((c - k) ** 2) / 10 ** r.uniform(0, 3),
    "hinge": lambda r, c, k: -np.maximum(c - k, 0) * r.uniform(0, 3),
    "rough": lambda r, c, k: r.normal(0, r.choice([1, 10, 300]), c.size),
    "parity": lambda r, c, k: _allow(c % 2 == k % 2),
    "two_point": lambda r, c, k: _allow((c == k) | (c == r.integers(c.size))),
    "holes": lambda r, c, k: _allow((c == k) | (r.random(c.size) < 0.1)) + r.normal(0, 3, c.size),
    "double_well": lambda r, c, k: -1e3 * ((c - k) * (c - r.integers(c.size)) / c.size**2) ** 2,
    "masked_table": lambda r, c, k: np.where(c <= k, 0.0, r.choice(MASKS)),
    "flat_posterior": lambda r, c, k: gammaln(c + 1) + gammaln(c.size - c) - gammaln(c.size),
}


def long_row(logit_family, potential_family, n, seed):
    """A feasible row, and the generator that made it."""
    r = np.random.default_rng(seed)
    x = LOGIT_FAMILIES[logit_family](r, n)
    k = int(r.integers(np.sum(x == np.inf), np.sum(x >= -1e3) + 1))
    return x, POTENTIAL_FAMILIES[potential_family](r, np.arange(n + 1.0), k), r


long_rows = st.builds(
    long_row,
    st.sampled_from(sorted(LOGIT_FAMILIES)),
    st.sampled_from(sorted(POTENTIAL_FAMILIES)),
    st.integers(17, 700),
    st.integers(0, 2**32),
)
