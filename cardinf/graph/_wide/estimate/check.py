"""The convergence check: pooling independent runs, and judging whether they meet a tolerance.

A standard error means little while runs are far apart, since the mass may then lie where few of
them went. So, as in Gelman and Rubin's diagnostic, the variance between the runs must first be
small beside that of single draws, however loose the tolerance is.
"""

import math
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from scipy import special

from ...._kernels.numerics.arrays import Floats
from ...._runtime.compiler import kernel
from ...._runtime.lazy import lazy
from ..model import Model
from .tallies import N_RUNS, Tallies

Aim: TypeAlias = Literal["probabilities", "log_partition", "draws", "rough draws"]

_RISK = 0.01
_MOST_DISAGREEMENT = 0.25  # the most variance between runs, as a share of that of single draws
_LOG_Z_SPREAD = 0.5  # the largest standard deviation of the runs' estimates of log Z
_LOG_Z_CAUTION = 1.25  # widens log Z's error: it is skewed, and the work stops when it is small
_PEAKED_CAUTION = 2.0  # the same with a multimodal count, whose rare crossings give long tails
_ROUGH_DRAWS = 3  # the effective sample size that each run needs for unchecked draws
_ISOTROPIC = 1.6  # the largest eigenvalue of mere noise, over the median


class Goal(NamedTuple):
    """What is to be within which tolerance. Several components share the risk and log Z's error."""

    aim: Aim
    atol: float
    n_components: int = 1

    @property
    def risk(self) -> float:
        """The accepted probability of missing the tolerance, for this component."""
        return _RISK / self.n_components

    @property
    def n_errors(self) -> float:
        """How many standard errors one number's tolerance must span: a quantile of Student's t."""
        return float(special.stdtrit(N_RUNS - 1, 1 - self.risk / 2))


class Estimate:
    """The pooled estimate of all the runs, and its diagnostics.

    Attributes
    ----------
    means, stderr : for each cell. Those of a shared table are sums over its factors
    disagreement : the largest variance between the runs, as a share of that of single draws
    n_effective : the effective sample size of a typical variable
    time_apart : the share of their length that the chains took to meet
    log_partition, log_partition_stderr : NaN unless the runs estimated it
    """

    def __init__(
        self, model: Model, tallies: Tallies, log_zs: Floats | None, *, are_unbiased: bool
    ) -> None:
        """The runs' estimates of log Z are averaged as logs, unless they are unbiased for Z."""
        self._model, self._tallies, n = model, tallies, model.logits.size
        weights = np.exp(tallies.log_weights - tallies.log_weights.max())
        self._weights = weights = weights / weights.sum()
        self._scales = np.where(tallies.totals > 0, 1 / tallies.totals, 0)
        self.means, variances = np.zeros((2, model.n_cells))
        by_group = weights.reshape(self._scales.shape)
        _pool(tallies.sums, self._scales, by_group, self.means, variances)
        uses = np.repeat(np.bincount(model.tables), np.diff(model.table_starts))
        chances = np.append(self.means[:n], self.means[n:] / uses)
        variances[n:] /= uses**2
        of_draws = np.maximum(chances * (1 - chances), 0)
        self.disagreement = float(N_RUNS * (variances / (of_draws + 1e-5)).max())
        if not (weights.all() or are_unbiased):  # some chain has given no allowed state
            self.disagreement = max(1, self.disagreement)
        typical = (of_draws[:n].sum() + 1e-9) / (variances[:n].sum() + 1e-9 / tallies.n_draws)
        self.n_effective = float(min(typical, tallies.n_draws))
        # A state that no run has seen may still have about the probability of one effective draw.
        is_open = (model.logits > -np.inf) & np.repeat(model.n_allowed() > 1, model.sizes)
        variances[:n] = is_open * (variances[:n] + self.n_effective**-2)
        self.stderr, self._spread, self._are_unbiased = np.sqrt(variances), 0.0, are_unbiased
        self.log_partition, self.log_partition_stderr, self.time_apart = math.nan, math.nan, 0.0
        if log_zs is not None:
            gaps = np.maximum(log_zs - log_zs.max(), -100)
            mean = np.exp(gaps).mean() if are_unbiased else np.exp(gaps.mean())
            errors = np.exp(gaps) / mean if are_unbiased else gaps
            self.log_partition, self._spread = log_zs.max() + math.log(mean), gaps.std(ddof=1)
            self.log_partition_stderr = errors.std(ddof=1) / N_RUNS**0.5

    @property
    def mixing_gap(self) -> float:
        """About how many times the work the runs need to agree roughly. Up to 1, they do."""
        of_log_z = min(self._spread / _LOG_Z_SPREAD, 10) ** 2
        return max(self.disagreement / _MOST_DISAGREEMENT, of_log_z)

    def shortfall(self, goal: Goal) -> float:
        """About how many times the work the goal needs. At most 1 means that it is met."""
        rough = self.mixing_gap
        if goal.aim == "log_partition":
            caution = _PEAKED_CAUTION if self._peaked else _LOG_Z_CAUTION
            span = caution * goal.n_errors * self.log_partition_stderr * goal.n_components**0.5
            # Early variables may have few ancestors, at no cost to log Z. But with a peaked count
            # disagreement can also mean that few particles have reached a peak.
            if self._are_unbiased and not self._peaked:
                rough = min(self._spread / _LOG_Z_SPREAD, 10) ** 2
            return max(rough, (span / (4 * goal.atol)) ** 2) if span >= 0 else math.inf
        if goal.aim == "rough draws":
            return max(_ROUGH_DRAWS * N_RUNS / self.n_effective, self._spread**2 / 2)
        # A peak that was slow to leave is slow to return to, and may just not have been seen again.
        shortfall = max(rough, (self.margin(goal) / goal.atol) ** 2, self.time_apart / goal.atol)
        return rough if goal.aim == "draws" and shortfall > 1 and self._is_isotropic else shortfall

    def gaps(self, other: "Estimate") -> Floats:
        """How far the two differ on each state's probability."""
        return np.abs(self.means - other.means)[: self._model.logits.size]

    def lacks(self, log_masses: Floats, atol: float) -> bool:
        """Whether it gives some state of a variable too little to hold a weight that is known."""
        most = (self.means + 2 * self.stderr)[: self._model.logits.size] + atol
        return bool((log_masses - self.most_log_partition > np.log(most)).any())

    def contradicts(self, other: "Estimate", atol: float) -> bool:
        """Whether the two differ by more than chance, and by enough to matter."""
        n = self._model.logits.size
        chance = special.stdtrit(N_RUNS - 1, 1 - _RISK / n) * np.hypot(self.stderr, other.stderr)
        gaps = self.gaps(other) - chance[:n]
        of_log_z = abs(self.log_partition - other.log_partition)
        of_log_z -= 4 * math.hypot(self.log_partition_stderr, other.log_partition_stderr)
        return bool(gaps.max() > atol / 4 or of_log_z > atol)

    def count_gap(self, other: "Estimate") -> float:
        """The most that two estimates differ on any interval of a multimodal count's totals."""
        gaps = (np.cumsum(self.means[cells] - other.means[cells]) for cells in self._peaked)
        return max((float(np.ptp(own)) for own in gaps), default=0.0)

    @lazy
    def is_split(self) -> bool:
        """Whether the runs keep to different peaks of some count's potential."""
        for cells in self._peaked:
            totals = np.arange(cells.stop - cells.start, dtype=np.float64)
            totals -= self.means[cells] @ totals
            means = np.einsum("gcr,c", self._tallies.sums[:, cells], totals) * self._scales
            between = self._weights @ means.ravel() ** 2
            if (
                between > _MOST_DISAGREEMENT * (self.means[cells] @ totals**2)
                or not self._weights.all()
            ):
                return True
        return False

    @lazy
    def _peaked(self) -> list[slice]:
        """The cells of each count that can have several peaks."""
        n = self._model.logits.size
        return [slice(n + at, n + at + own.size) for at, own in self._model.peaked_potentials()]

    def margin(self, goal: Goal) -> float:
        """The half-width within which all the probabilities lie at once, by the union bound."""
        largest = self.stderr.max()
        counts, ends = np.histogram(self.stderr, 200, (0, largest + 1e-300))
        margins = largest * np.linspace(goal.n_errors, 9, 200)
        risks = 2 * special.ndtr(-margins[:, None] / ends[1:]) @ counts
        return float(margins[min(np.count_nonzero(risks > goal.risk), margins.size - 1)])

    @property
    def least_log_partition(self) -> float:
        """A lower bound on log Z by the runs' own estimate, or -inf if they have none."""
        return float(np.fmax(self.log_partition - 4 * self.log_partition_stderr, -np.inf))

    @lazy
    def most_log_partition(self) -> float:
        """An upper bound on log Z, if the runs have seen all the mass.

        Chains give a second one: the expected score plus the marginals' entropies. It shows up a
        ladder whose hot rungs have not settled.
        """
        most = float(self.log_partition + 4 * self.log_partition_stderr)
        if self._are_unbiased:
            return most
        n = self._model.logits.size
        entropy = special.entr(self.means[:n]).sum() + n / self.n_effective  # and its bias
        score = (self._terms * self.means).sum() + 4 * self.score_stderr
        return float(np.fmin(most, score + entropy))

    @property
    def _terms(self) -> Floats:
        terms = np.append(self._model.logits, self._model.values)
        return np.where(terms > -np.inf, terms, 0.0)

    @lazy
    def score_stderr(self) -> float:
        """The standard error of the expected score."""
        scores = np.ravel(np.einsum("gcr,c", self._tallies.sums, self._terms) * self._scales)
        gaps = scores - (self._weights * scores).sum()
        return math.sqrt(((self._weights * gaps) ** 2).sum() * N_RUNS / (N_RUNS - 1))

    @lazy
    def _is_isotropic(self) -> bool:
        """Whether the runs differ as independent noise in very many variables would.

        Then no group of variables is stuck together, and draws need no exact marginals as proof.
        """
        n = self._model.logits.size
        gaps = self._tallies.sums[:, :n] * self._scales[:, None] - self.means[:n, None]
        gaps = gaps.transpose(0, 2, 1).reshape(N_RUNS, n) * np.sqrt(self._weights)[:, None]
        sizes = np.linalg.eigvalsh(np.einsum("ik,jk", gaps, gaps))
        return bool(sizes[-1] < _ISOTROPIC * np.median(sizes))


@kernel
def _pool(sums: Floats, scales: Floats, weights: Floats, means: Floats, variances: Floats) -> None:
    """Write the weighted mean of the runs, and the variance of that."""
    for cell in range(means.size):
        mean = variance = 0.0
        for g in range(len(sums)):
            for r in range(sums.shape[2]):
                mean += weights[g, r] * scales[g, r] * sums[g, cell, r]
        for g in range(len(sums)):
            for r in range(sums.shape[2] if mean else 0):
                variance += (weights[g, r] * (scales[g, r] * sums[g, cell, r] - mean)) ** 2
        means[cell], variances[cell] = mean, variance * N_RUNS / (N_RUNS - 1)
