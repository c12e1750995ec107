"""Reading a replicated softmax with k units on as a topic model; docs/topics.md explains it."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import logsumexp

from cardinf._runtime.forks import delaying_forks

from .._linalg.arrays import Array, blocks
from .machine import Machine
from .units import MultinomialUnits

_DAMPING = 0.25
_LONGEST_DOCUMENT = 40.0  # in training, after damping
_LEAST_CORRELATION = 1e-12  # so that a row can be normalised, or its log taken
_MOST_LISTED_SETS = 1 << 16


def _damped(block: Any) -> Any:
    """The counts' fourth roots, since a word that has come once tends to come again."""
    MultinomialUnits().in_range(block)
    return block.power(_DAMPING) if sparse.issparse(block) else block**_DAMPING


def for_training(block: Any) -> Any:
    """Damped counts, scaled down where there are many.

    A long document would make its hidden units certain, and then they could not learn to compete.
    """
    damped = _damped(block)
    lengths = MultinomialUnits().like(damped).length
    factors = _LONGEST_DOCUMENT / np.maximum(lengths, _LONGEST_DOCUMENT)
    if not sparse.issparse(damped):
        return damped * factors
    damped.data *= np.repeat(factors, np.diff(damped.indptr))
    return damped


def shares(machine: Machine, block: Any) -> Array:
    """The hidden means at a temperature that grows as the root of the length, which grades them."""
    damped = _damped(block)
    temperatures = 2 * np.sqrt(np.maximum(machine.like(damped).visible.length, 1))
    means = machine.hidden.mean(machine.hidden_input(damped) / temperatures)
    normalised: Array = means / means.sum(axis=1, keepdims=True)
    return normalised


@delaying_forks
def tally(machine: Machine, block: Any, weights: Array) -> Array:
    """For each topic: Σ share, Σ share², and Σ share over the documents that hold each word."""
    own = shares(machine, block)
    weighted = own * weights[:, None]
    by_word = ((block > 0).astype(np.float64).T @ weighted).T
    return np.column_stack([weighted.sum(axis=0), (weighted * own).sum(axis=0), by_word])


def correlations(tallies: Array) -> Array:
    """Between each topic's share and whether a document holds each word, where positive."""
    moments = tallies / tallies[:, 0].sum()
    means, squares, joint = moments[:, :1], moments[:, 1:2], moments[:, 2:]
    rates = joint.sum(axis=0)
    variances = np.maximum((squares - means**2) * rates * (1 - rates), _LEAST_CORRELATION)
    result: Array = np.maximum((joint - means * rates) / np.sqrt(variances), _LEAST_CORRELATION)
    return result


class Mixture(NamedTuple):
    """A document chooses a set of topics, and draws each word from that set's softmax.

    The machine's own prior over the sets sharpens with the length, and is trained on short
    documents only. Here a set's chance is in proportion to the product of its topics' mean shares.
    """

    machine: Machine
    log_odds: Array  # of the topics
    log_totals: Array | None  # of each set's softmax, if they are few enough to list

    @classmethod
    def of(cls, machine: Machine, mean_shares: Array) -> "Mixture":
        """The mixture for topics that are used so much."""
        mixture = cls(machine, np.log(np.maximum(mean_shares, 1e-300)), None)
        if machine.hidden.count_states(len(mean_shares)) > _MOST_LISTED_SETS:
            return mixture
        sets = machine.hidden.states(len(mean_shares), machine.width)
        return mixture._replace(log_totals=np.concatenate([*map(mixture._log_totals_of, sets)]))

    @delaying_forks
    def log_likelihood(self, block: Any) -> Array:
        """log p of each document's sequence of words, or a lower bound on it."""
        self.machine.visible.in_range(block)
        (weights, _, visible_bias), visible, hidden = self.machine
        lengths, logits = visible.like(block).length, self.machine.hidden_drive(block)
        logits += self.log_odds
        if self.log_totals is None:  # the set that the machine finds likeliest, alone
            best = hidden.mode(self.machine.hidden_input(block))
            logs = np.vecdot(logits, best) - lengths[:, 0] * self._log_totals_of(best)
        else:
            logs, sets = np.full(len(logits), -np.inf), hidden.states(weights.shape[1], len(logits))
            for at, some in zip(blocks(self.log_totals.size, len(logits)), sets, strict=True):
                terms = logits @ some.T - lengths * self.log_totals[at]
                logs = np.logaddexp(logs, logsumexp(terms, axis=1))
        log_prior_total = hidden.log_normaliser(self.log_odds, 0 * self.log_odds)
        result: Array = logs + block @ visible_bias - log_prior_total
        return result

    def _log_totals_of(self, sets: Array) -> Array:
        totals: Array = logsumexp(self.machine.parameters.visible_input(sets), axis=1)
        return totals
