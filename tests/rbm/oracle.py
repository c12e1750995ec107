"""Plain references for tiny machines, straight from the equations. They share no code with rbm."""

import itertools

import numpy as np
from scipy.special import logsumexp, softmax


def all_states(n):
    return np.array(list(itertools.product([0.0, 1.0], repeat=n)))


def state_numbers(states):
    return states @ 2.0 ** np.arange(states.shape[1])[::-1]


class Joint:
    """A machine by listing every hidden state, and with binary visibles every pair of states."""

    def __init__(self, weights, hidden_bias, visible_bias, table=None, gaussian=False):
        self.W, self.b, self.a = (np.array(x, float) for x in (weights, hidden_bias, visible_bias))
        self.table, self.gaussian = table, gaussian
        self.hiddens, self.visibles = all_states(len(self.b)), all_states(len(self.a))

    def minus_energy(self, V):
        """A row for each v and a column for each h."""
        own = -0.5 * ((V - self.a) ** 2).sum(axis=1) if self.gaussian else V @ self.a
        counts = self.hiddens.sum(axis=1).astype(int)
        potential = 0 if self.table is None else self.table[counts]
        return own[:, None] + V @ self.W.T @ self.hiddens.T + self.hiddens @ self.b + potential

    def free_energy(self, V):
        return -logsumexp(self.minus_energy(V), axis=1)

    def posterior(self, V):
        return softmax(self.minus_energy(V), axis=1)

    def hidden_means(self, V):
        return self.posterior(V) @ self.hiddens

    def visible_means(self):
        """E[v | h] for each h."""
        if self.gaussian:
            return self.a + self.hiddens @ self.W
        return self._visible_given_hidden() @ self.visibles

    def _visible_given_hidden(self):
        free = Joint(self.W, self.b, self.a)  # the potential cancels, but may be -inf
        return softmax(free.minus_energy(self.visibles), axis=0).T

    def log_hidden_weights(self):
        if not self.gaussian:
            return logsumexp(self.minus_energy(self.visibles), axis=0)
        # For each h the integrand is a unit Gaussian, whose integral is its peak times √(2π)^d.
        return (
            self.minus_energy(self.visible_means()).diagonal() + len(self.a) * np.log(2 * np.pi) / 2
        )

    def log_partition(self):
        return logsumexp(self.log_hidden_weights())

    def log_likelihood(self, V):
        return -self.free_energy(V) - self.log_partition()

    def transition(self):
        """One Gibbs sweep between binary visible states."""
        return self.posterior(self.visibles) @ self._visible_given_hidden()

    def pseudo_likelihood(self, v):
        values, width = (np.arange(-60, 60, 0.05), 0.05) if self.gaussian else ([0, 1], 1)
        total = 0
        for i in range(len(v)):
            others = np.tile(v, (len(values), 1))
            others[:, i] = values
            total -= self.free_energy(v[None])[0] + logsumexp(-self.free_energy(others), b=width)
        return total

    def likelihood_gradient(self, V):
        """Of the mean log-likelihood in W, b and a."""
        return [
            numerical_gradient(lambda: self.log_likelihood(V).mean(), part)
            for part in (self.W, self.b, self.a)
        ]


class Documents:
    """A replicated softmax, by listing every sequence of words and every hidden state."""

    def __init__(self, weights, hidden_bias, visible_bias, table=None):
        self.W, self.b, self.a = (np.array(x, float) for x in (weights, hidden_bias, visible_bias))
        self.hiddens = all_states(len(self.b))
        self.potential = 0 if table is None else table[self.hiddens.sum(axis=1).astype(int)]

    def sequences(self, length):
        """The counts of each."""
        orders = itertools.product(range(len(self.a)), repeat=length)
        return np.array([[order.count(i) for i in range(len(self.a))] for order in orders], float)

    def bags(self, length):
        return np.unique(self.sequences(length), axis=0)

    def minus_energy(self, V):
        inputs = V @ self.W.T + V.sum(axis=1, keepdims=True) * self.b
        return (V @ self.a)[:, None] + inputs @ self.hiddens.T + self.potential

    def hidden_means(self, V):
        return softmax(self.minus_energy(V), axis=1) @ self.hiddens

    def word_chances(self, H):
        return softmax(self.a + H @ self.W, axis=1)

    def log_partition(self, length):
        return logsumexp(self.minus_energy(self.sequences(length)))

    def log_likelihood(self, V):
        def of_row(v):
            every = self.sequences(length := int(v.sum()))
            own = every[(every == v).all(axis=1)]
            return logsumexp(self.minus_energy(own)) - self.log_partition(length)

        return np.array([of_row(v) for v in V])


def numerical_gradient(function, array, step=1e-5):
    """Central differences of a function that reads the array."""
    gradient = np.empty(array.shape)
    for index in np.ndindex(array.shape):
        centre = array[index]
        array[index] = centre + step
        above = function()
        array[index] = centre - step
        gradient[index] = (above - function()) / (2 * step)
        array[index] = centre
    return gradient


def msr_masks(X, alpha):
    """Eqs. 11 and 12 of Mansanet et al."""
    d = X.shape[1]
    varying = [i for i in range(d) if X[:, i].std() > 0]
    masks = np.zeros((d, d), bool)
    for i in varying:
        strength = {j: abs(np.corrcoef(X[:, i], X[:, j])[0, 1]) for j in varying}
        for j in sorted(varying, key=lambda j: -strength[j]):
            masks[i, j] = True
            if sum(strength[m] for m in varying if masks[i, m]) / sum(strength.values()) > alpha:
                break
    return masks


def msr_choice(masks, w):
    """Eqs. 13 to 15."""

    def energy(mask):
        return (w[mask] ** 2).mean() if mask.any() else 0

    return np.argmax([energy(m) - energy(~m) if m.any() else -np.inf for m in masks])


class Table:
    """A machine over columns (three categories, a real value, a bit, two categories), on a grid.

    The real value's integrals are sums over the grid, which the trapezoid rule makes exact.
    """

    SPACING = 0.1
    REAL = 3  # its unit

    def __init__(self, weights, hidden_bias, visible_bias, variance, table=None):
        self.W, self.b, self.a = (np.array(x, float) for x in (weights, hidden_bias, visible_bias))
        self.variance, self.hiddens = np.array([variance], float), all_states(len(self.b))
        self.potential = 0 if table is None else table[self.hiddens.sum(axis=1).astype(int)]
        reals = np.arange(-120, 121)[:, None] * self.SPACING
        columns = itertools.product(np.eye(3), reals, [[0], [1]], np.eye(2))
        self.visibles = np.array([np.concatenate(row) for row in columns])

    def minus_energy(self, V):
        own = V @ self.a - (V[:, self.REAL] ** 2 / self.variance + self.shift()) / 2
        return own[:, None] + (V @ self.W.T + self.b) @ self.hiddens.T + self.potential

    def shift(self):
        """The constant that completes the square."""
        return self.variance * self.a[self.REAL] ** 2

    def log_weights(self, V):
        return logsumexp(self.minus_energy(V), axis=1)

    def log_partition(self):
        return logsumexp(self.log_weights(self.visibles)) + np.log(self.SPACING)

    def completions(self, row):
        """Every way to fill the gaps, and the log of each one's measure."""
        rows, is_real_known = self.visibles.copy(), not np.isnan(row[self.REAL])
        if is_real_known:
            rows = rows[rows[:, self.REAL] == 0]
            rows[:, self.REAL] = row[self.REAL]
        rows = rows[((rows == row) | np.isnan(row)).all(axis=1)]
        return rows, 0 if is_real_known else np.log(self.SPACING)

    def log_marginal(self, row):
        """Of the known values, without log Z."""
        rows, log_measure = self.completions(row)
        return logsumexp(self.log_weights(rows)) + log_measure

    def means(self, row):
        """Of the visible and the hidden units, given the known values."""
        rows, _ = self.completions(row)
        chances = softmax(self.minus_energy(rows))
        return chances.sum(axis=1) @ rows, chances.sum(axis=0) @ self.hiddens

    def pseudo_likelihood(self, row):
        hidden = (np.isin(range(7), units) for units in ([0, 1, 2], [3], [4], [5, 6]))
        rests = [self.log_marginal(np.where(gaps, np.nan, row)) for gaps in hidden]
        return np.sum(self.log_marginal(row) - np.array(rests))

    def log_likelihood(self, rows):
        return np.array([self.log_marginal(row) for row in rows]) - self.log_partition()
