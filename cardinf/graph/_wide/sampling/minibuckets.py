"""Weighted mini-bucket elimination (Liu and Ihler 2011): a bound on log Z, and a proposal.

Variables are eliminated in turn. Where the tables that hold one would join into too large a table,
they are split among several buckets, each summed on its own with a weight. Hölder's inequality
makes the result an upper bound, which moment matching between the buckets tightens.
"""

import dataclasses
import math
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...._kernels.numerics.arrays import Floats, Integers
from ..model import Model

Scope: TypeAlias = tuple[int, ...]  # in the order of elimination

BUCKET_WORK, CELL_WORK = 4e4, 8.0  # of one pass, with its share of setting up
N_PASSES = 6


@dataclasses.dataclass(eq=False)
class Bucket:
    """Tables that are joined before the first variable of their scope is summed out."""

    scope: Scope
    weight: float
    own: Floats  # the sum of the model's tables in it
    children: list["Bucket"]
    joined: Floats = dataclasses.field(init=False)  # with the children's messages
    message: Floats = dataclasses.field(init=False)
    outside: Floats | float = 0.0  # what the rest of the model adds, over the message's scope

    def conditional(self) -> Floats:
        """Its factor in the probability of its first variable, given the others."""
        return np.exp(_less(self.joined, self.message))

    def spread(self, table: Floats, scope: Scope) -> Floats:
        """A table over part of its scope, shaped to broadcast."""
        shape = zip(self.scope, self.own.shape, strict=True)
        return table.reshape([size if v in scope else 1 for v, size in shape])

    def marginal(self, scope: Scope) -> Floats:
        """Its belief about part of its scope, as logs."""
        axes = tuple(axis for axis, v in enumerate(self.scope) if v not in scope)
        return _log_sum((self.joined + self.outside) / self.weight, axes)


class MiniBuckets:
    """Eliminates a model's tables, with logits of the caller's choice. Counts are left out.

    Attributes
    ----------
    buckets : by variable, for those with a choice of states that are in any table
    logits : those that no bucket holds, and 0 for the others
    bound : on log Z of all that the buckets hold, and of the tables with nothing left to choose
    is_exact : whether no variable had to be split
    """

    def __init__(self, model: Model, logits: Floats, order: Integers, most_cells: float) -> None:
        self._sizes, self._ranks = model.sizes.tolist(), np.argsort(order).tolist()
        self.logits, self._constant = logits.copy(), 0.0
        waiting: dict[int, list[tuple[Scope, Floats | Bucket]]] = {}
        for scope, table in self._tables(model):
            for v in scope:
                waiting.setdefault(v, [])
            waiting[scope[0]].append((scope, table))
        self.buckets: dict[int, list[Bucket]] = {}
        for v in sorted(waiting, key=self._ranks.__getitem__):
            own = self.logits[model.state_starts[v] : model.state_starts[v + 1]]
            self.buckets[v] = [*self._split([*waiting[v], ((v,), own.copy())], most_cells)]
            own[:] = 0.0
            for bucket in self.buckets[v]:
                if rest := bucket.scope[1:]:
                    waiting[rest[0]].append((rest, bucket))
        self.is_exact = all(len(buckets) == 1 for buckets in self.buckets.values())
        self.bound, self.work = self._collect(1.0), self._work()
        for _ in range(0 if self.is_exact or self.bound == -math.inf else N_PASSES - 1):
            self._distribute()
            self.bound, self.work = self._collect(0.5), self.work + self._work()

    def _work(self) -> float:
        buckets = (bucket for buckets in self.buckets.values() for bucket in buckets)
        return sum(BUCKET_WORK + CELL_WORK * bucket.own.size for bucket in buckets)

    def _tables(self, model: Model) -> Iterator[tuple[Scope, Floats]]:
        """The model's tables, without the axes of variables that have one state left."""
        n_allowed = model.n_allowed().tolist()
        firsts, starts = model.best(model.logits).tolist(), model.scope_starts.tolist()
        for a, origin in enumerate(model.origins[: model.first_count].tolist()):
            links = model.scopes[starts[a] : starts[a + 1], :2].tolist()
            origin += sum(stride * firsts[v] for v, stride in links if n_allowed[v] == 1)
            links = sorted((self._ranks[v], v, 8 * step) for v, step in links if n_allowed[v] > 1)
            if not links:
                self._constant += model.values[origin]
                continue
            _, scope, strides = zip(*links, strict=True)
            table = as_strided(model.values[origin:], [self._sizes[v] for v in scope], strides)
            if table.any():
                yield scope, table

    def _n_cells(self, scope: Scope | set[int]) -> int:
        return math.prod(self._sizes[v] for v in scope)

    def _split(
        self, tables: list[tuple[Scope, Floats | Bucket]], most_cells: float
    ) -> Iterator[Bucket]:
        """Each table, the largest first, joins the group that it enlarges least."""
        groups: list[tuple[set[int], list[tuple[Scope, Floats | Bucket]]]] = []
        for scope, table in sorted(tables, key=lambda each: -self._n_cells(each[0])):
            fitting = [
                group
                for group in groups
                if group[0].issuperset(scope) or self._n_cells(group[0].union(scope)) <= most_cells
            ]
            if not fitting:
                groups += (fitting := [(set(), [])])
            variables, members = min(fitting, key=lambda group: len(set(scope) - group[0]))
            variables.update(scope)
            members.append((scope, table))
        for variables, members in groups:
            whole = tuple(sorted(variables, key=self._ranks.__getitem__))
            bucket = Bucket(whole, 1 / len(groups), np.zeros([self._sizes[v] for v in whole]), [])
            for scope, table in members:
                if isinstance(table, Bucket):
                    bucket.children.append(table)
                else:
                    bucket.own += bucket.spread(table, scope)
            yield bucket

    def _collect(self, rate: float) -> float:
        bound = self._constant
        for buckets in self.buckets.values():
            for bucket in buckets:
                bucket.joined = bucket.own.copy()
                for child in bucket.children:
                    bucket.joined += bucket.spread(child.message, child.scope[1:])
            if len(buckets) > 1:
                _match_moments(buckets, rate)
            for bucket in buckets:
                bucket.message = bucket.weight * _log_sum(bucket.joined / bucket.weight, (0,))
                bound += float(bucket.message) if len(bucket.scope) == 1 else 0.0
        return bound

    def _distribute(self) -> None:
        for buckets in reversed(self.buckets.values()):
            for bucket in buckets:
                if len(bucket.scope) == 1:
                    bucket.outside = -bucket.message
                for child in bucket.children:
                    belief = child.weight * bucket.marginal(child.scope[1:])
                    child.outside = _less(belief, child.message)


def _match_moments(buckets: list[Bucket], rate: float) -> None:
    """Shift terms among one variable's buckets, towards one belief about what they all hold."""
    shared = tuple(set.intersection(*(set(bucket.scope) for bucket in buckets)))
    beliefs = [bucket.marginal(shared) for bucket in buckets]
    mean = sum(beliefs[1:], beliefs[0]) / len(buckets)
    for bucket, belief in zip(buckets, beliefs, strict=True):
        shift = bucket.spread(rate * bucket.weight * _less(mean, belief), shared)
        bucket.own += shift
        bucket.joined += shift


def _less(a: Floats, b: Floats) -> Floats:
    """a - b, where b is -inf only if a is."""
    return a - np.maximum(b, -1e300)


def _log_sum(terms: Floats, axes: tuple[int, ...]) -> Floats:
    """Log-sum-exp over some axes, several times quicker than SciPy's on small tables."""
    if not axes:
        return terms
    # NumPy is slow to reduce short axes that lie among others.
    rest = [axis for axis in range(terms.ndim) if axis not in axes]
    shape = [terms.shape[axis] for axis in rest]
    terms = terms.transpose(*axes, *rest).reshape(-1, math.prod(shape))
    top = np.maximum(terms.max(axis=0), -1e300)
    return np.asarray(np.log(np.exp(terms - top).sum(axis=0)) + top).reshape(shape)
