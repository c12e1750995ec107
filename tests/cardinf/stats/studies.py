"""Generated matched studies, and their likelihood by enumeration."""

import itertools

import numpy as np
import pandas as pd
from scipy import optimize, special

from cardinf.stats import conditional_logit


def study(seed, n_strata=40, n_columns=3, effect=0.7):
    r = np.random.default_rng(seed)
    groups = r.permutation(np.repeat(np.arange(n_strata), r.integers(1, 8, n_strata)))
    X = r.normal(size=(len(groups), n_columns))
    return r.logistic(size=len(X)) < effect * X.sum(axis=1), X, groups


def enumerated(beta, y, X, groups, offset):
    """The log-likelihood, the score and the information, from every choice of cases."""
    value, score, information = 0, 0, 0
    for rows in (np.flatnonzero(groups == group) for group in set(groups)):
        choices = [list(c) for c in itertools.combinations(rows, y[rows].sum())]
        cases, sums = rows[y[rows]], np.array([X[c].sum(axis=0) for c in choices])
        logs = special.log_softmax(sums @ beta + [offset[c].sum() for c in choices])
        gaps = sums - np.exp(logs) @ sums
        value, score = (
            value + logs[choices.index(list(cases))],
            score + gaps[choices.index(list(cases))],
        )
        information += gaps.T * np.exp(logs) @ gaps
    return value, score, information


def profile(y, X, groups, fixed):
    """The highest enumerated log-likelihood with some coefficients fixed, by SciPy's search."""
    free = [j for j in range(X.shape[1]) if j not in fixed]
    offset = X[:, list(fixed)] @ list(fixed.values())

    def loss(beta):
        return [-part for part in enumerated(beta, y, X[:, free], groups, offset)[:2]]

    return -optimize.minimize(loss, np.zeros(len(free)), jac=True, tol=1e-9).fun


def frame(**more):
    y, X, groups = study(2, n_columns=2)
    columns = {"y": y, "set": groups, "age": X[:, 0], "smokes": X[:, 1] > 0}
    return pd.DataFrame(columns, index=np.arange(len(y))[::-1]).assign(**more)


def fit_frame(data):
    return conditional_logit(data["y"], data.drop(columns=["y", "set"]), data["set"])
