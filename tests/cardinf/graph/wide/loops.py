"""Models for the approximate algorithms, with variables of any kind, and their exact answers."""

import functools
import itertools
from fractions import Fraction

import numpy as np

import cardinf as ci
from cardinf.graph import FactorGraph


def approximating(model):
    """A model's graph, whose queries treat loops approximately."""
    g = model.graph()
    for name in "infer", "mode", "sample":
        setattr(g, name, functools.partial(getattr(g, name), method="approximate"))
    return g


class Mixed:
    """A logit or a vector of them for each variable, and factors.

    A factor is ("table", scope, table) or ("count", scope, potential, weights, state).
    """

    def __init__(self, logits, factors, evidence=None):
        self.logits, self.factors, self.evidence = list(logits), list(factors), evidence
        self.sizes = [len(x) if np.ndim(x) else 2 for x in self.logits]

    def graph(self):
        g = FactorGraph()
        for v, x in enumerate(self.logits):
            (g.add_categorical if np.ndim(x) else g.add_variables)([v], x)
        for kind, scope, values, *rest in self.factors:
            if kind == "table":
                g.add_table(scope, values)
            else:
                g.add_cardinality(scope, values, weights=rest[0], state=rest[1])
        return g

    def fields(self):
        """Each variable's log-weights, given the evidence."""
        fields = [np.array(x if np.ndim(x) else [0, x], float) for x in self.logits]
        for v, value in (self.evidence or {}).items():
            fields[v][np.arange(self.sizes[v]) != value] = -np.inf
        return fields

    def totals(self, scope, weights, state):
        """A count's total for each state of its variables."""
        values = np.indices([self.sizes[v] for v in scope])
        values = values if state is None else values == state
        return np.tensordot(
            np.broadcast_to(1 if weights is None else weights, len(scope)), values, 1
        )

    def tables(self):
        for kind, scope, values, *rest in self.factors:
            if kind == "count":
                totals = self.totals(scope, *rest)
                yield list(scope), ci.potential_table(values, totals.max())[totals]
            else:
                yield list(scope), np.asarray(values, float)

    @functools.cached_property
    def states(self):
        return np.array([*itertools.product(*map(range, self.sizes))])

    @functools.cached_property
    def gaps(self):
        """Each state's score less the best, by exact fractions if any term is huge."""
        terms = [field[h] for field, h in zip(self.fields(), self.states.T, strict=True)]
        terms += [table[tuple(self.states[:, scope].T)] for scope, table in self.tables()]
        is_allowed, gaps = np.isfinite(terms).all(axis=0), np.full(len(self.states), -np.inf)
        if is_allowed.any():
            terms = np.array(terms)[:, is_allowed]
            scores = (np.vectorize(Fraction)(terms) if np.abs(terms).max() > 1e4 else terms).sum(0)
            gaps[is_allowed] = np.maximum(scores - scores.max(), -1e300)
        return gaps

    @property
    def probs(self):
        return np.exp(self.gaps) / np.exp(self.gaps).sum()

    def number(self, states):
        """Each state's place in `states`."""
        return np.ravel_multi_index(tuple(states.astype(int).T), self.sizes)

    def propagate(self, n_sweeps=200):
        """Damped parallel sum-product on full tables: marginals, beliefs and the Bethe estimate."""
        fields = [np.exp(field) for field in self.fields()]
        factors = [(scope, np.exp(table)) for scope, table in self.tables()]
        sent = {(a, v): np.ones(self.sizes[v]) for a, f in enumerate(factors) for v in f[0]}

        def cavity(v, a=None):
            return np.prod([fields[v], *(m for (b, u), m in sent.items() if u == v and b != a)], 0)

        for _ in range(n_sweeps):
            beliefs, fresh = [], {}
            for a, (scope, table) in enumerate(factors):
                axes, cavities = (
                    range(len(scope)),
                    [(cavity(v, a), [j]) for j, v in enumerate(scope)],
                )
                for j, v in enumerate(scope):
                    others = itertools.chain(*cavities[:j], *cavities[j + 1 :])
                    fresh[a, v] = _normalised(np.einsum(table, axes, *others, [j]))
                beliefs.append(
                    _normalised(np.einsum(table, axes, *itertools.chain(*cavities), axes))
                )
            sent = {link: 0.5 * (sent[link] + fresh[link]) for link in sent}
        marginals = [_normalised(cavity(v)) for v in range(len(fields))]
        log_z = sum(map(_negative_divergence, marginals, fields))
        for (scope, table), belief in zip(factors, beliefs, strict=True):
            log_z += _negative_divergence(belief, table)
            log_z -= sum(_negative_divergence(marginals[v], 1) for v in scope)
        return marginals, beliefs, log_z


def _normalised(weights):
    return weights / weights.sum()


def _negative_divergence(p, weights):
    return np.sum(p[p > 0] * np.log(np.broadcast_to(weights, p.shape)[p > 0] / p[p > 0]))


def random_mixed(seed, scale=0.5, forbidden=0.0, mask=-np.inf):
    """A ring of tables with a few more factors of every kind, and perhaps evidence."""
    r = np.random.default_rng(seed)

    def values(*shape):
        return np.where(r.random(shape) < forbidden, mask, r.normal(0, scale, shape))

    n = r.integers(4, 7)
    logits = [
        values(size) if size else float(values()) for size in r.choice([0, 0, 1, 2, 3, 3, 4], n)
    ]
    model = Mixed(logits, [])
    scopes = [[v, (v + 1) % n] for v in range(n)] + [r.permutation(n)[:3].tolist()]
    model.factors += [("table", s, values(*(model.sizes[v] for v in s))) for s in scopes]
    for _ in range(2):
        scope = r.permutation(n)[: r.integers(2, n + 1)].tolist()
        weights = [None, r.integers(0, 4, len(scope)), r.integers(1, 30, len(scope))][r.integers(3)]
        state = r.integers(min(model.sizes[v] for v in scope)) if r.random() < 0.6 else None
        most = model.totals(scope, weights, state).max()
        bounds = ci.between(r.integers(most // 4 + 1), most - r.integers(most // 3 + 1))
        potential = values(most + 1) if r.random() < 0.5 else bounds
        model.factors.append(("count", scope, potential, weights, state))
    if r.random() < 0.4:
        model.evidence = {0: int(r.integers(model.sizes[0]))}
    return model


DIFFER = np.where(np.eye(3), -np.inf, 0.0)
